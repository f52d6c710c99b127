# One more kind that expressions may read. `podsteward rbac --config-maps` and `--owners` print this for each kind, so
# that applying the plain roles again takes none away.
#
# podsteward asks only for a ConfigMap's metadata. RBAC cannot limit a right to that, so this one is opt-in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsteward:list:configmaps
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsteward:list:configmaps
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podsteward:list:configmaps"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:reaper"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:remove-executor"}
