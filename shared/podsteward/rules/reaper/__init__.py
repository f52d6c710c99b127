"""The reaper's decisions. Start with `plan`."""
