# Lets a stack named podsteward run game rooms in the namespace "rooms", which must exist.
# For another stack or namespace: podsteward rbac --stack NAME --rooms NAMESPACE

apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:health-controller
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:health-controller
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:health-controller"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:health-controller"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:add-executor
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:add-executor
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:add-executor"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:add-executor"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:remove-executor
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:remove-executor
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:remove-executor"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:remove-executor"}
---
# A ping puts the room's status on its pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:rooms-api
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:rooms-api
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:rooms-api"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:rooms-api"}
---
# An allocation does too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:management-api
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:management-api
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:management-api"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:management-api"}
---
# Upkeep releases expired allocations, and keeps each scheduler's PDB.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:upkeep
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:rooms:upkeep
  namespace: rooms
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:rooms:upkeep"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:upkeep"}
---
# A room's address is its node's. This and the next are the only rights outside the namespace; all grants share them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsteward:rooms:addresses
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsteward:rooms:addresses
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podsteward:rooms:addresses"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:rooms-api"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:management-api"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:upkeep"}
---
# Idle rooms are moved off nodes that are about to be drained.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsteward:rooms:nodes
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsteward:rooms:nodes
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podsteward:rooms:nodes"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:health-controller"}
