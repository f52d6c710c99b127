"""Plain data: Kubernetes objects, snapshots, operations, and the small languages they use."""
