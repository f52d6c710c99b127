"""pod-reaper's environment variables, and the import of its manifests."""
