# The descheduler's strategies in a ReaperPolicy, where a pod goes only if that helps, and every guard is on.
kind: ReaperPolicy
name: rebalance
schedule: "@every 10m"
scope:
  namespaces: {exclude: [kube-system]}
  ownerKinds: {exclude: [Job]}
strategies:
  RemovePodsViolatingTopologySpreadConstraint: {}
  RemoveDuplicates: {}
protections:
  minPodAge: 10m
