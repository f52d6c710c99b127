# Lets a stack named podsteward run game rooms in the namespace "rooms", which must exist.
# For another stack or namespace: podsteward rbac --stack NAME --rooms NAMESPACE

apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:rooms:health-controller
  namespace: rooms
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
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
