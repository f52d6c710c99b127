"""The reaper's decisions, as pure functions: rules, protections, strategies, guards and the plan."""
