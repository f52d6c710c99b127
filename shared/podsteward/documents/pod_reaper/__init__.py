"""pod-reaper's environment variables."""
