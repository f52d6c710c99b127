# A made-up cluster for `podsteward plan --snapshot`. The node `old` has just been tainted.
kind: List
items:
  - kind: Node
    metadata: {name: old}
    spec: {taints: [{key: retiring, effect: NoSchedule}]}
    status: {allocatable: {cpu: "8", pods: "110"}}
  - kind: Node
    metadata: {name: new}
    status: {allocatable: {cpu: "4", pods: "110"}}
  - kind: Pod
    metadata: {name: api-1, namespace: shop, uid: api-1, ownerReferences: [{kind: ReplicaSet, name: api}]}
    spec: {nodeName: old, containers: [{resources: {requests: {cpu: "1"}}}]}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - kind: Pod
    metadata: {name: api-2, namespace: shop, uid: api-2, ownerReferences: [{kind: ReplicaSet, name: api}]}
    spec: {nodeName: new, containers: [{resources: {requests: {cpu: "1"}}}]}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - kind: Pod
    metadata: {name: search-1, namespace: shop, uid: search-1, ownerReferences: [{kind: ReplicaSet, name: search}]}
    spec: {nodeName: old, containers: [{resources: {requests: {cpu: "3"}}}]}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - {kind: PodDisruptionBudgetList, items: []}
