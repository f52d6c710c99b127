# The descheduler's strategies in a ReaperPolicy, where every guard is on.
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
  nodeFit: true
  minPodAge: 10m
