"""The health controller's decisions. Start with `reconcile`."""
