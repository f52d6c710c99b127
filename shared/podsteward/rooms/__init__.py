"""The health controller's decisions, as pure functions: room status, autoscaling, rollouts and versions."""
