"""Where a pod fits, as kube-scheduler would judge it: affinity, taints, requests and label indexes."""
