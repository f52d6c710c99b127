# Moves pods off nodes that were tainted after they started, if another node can take them.
kind: ReaperPolicy
name: tainted-nodes
scope:
  namespaces: {exclude: [kube-system]}
strategies:
  RemovePodsViolatingNodeTaints: {}
