# Lets the reaper read one Secret, which holds a bearer token for Prometheus.
# `podsteward rbac --prometheus-token NAMESPACE/NAME` prints this with your names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsteward:get:secret:prometheus-token
  namespace: monitoring
  labels: {podsteward/stack: podsteward}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [prometheus-token], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podsteward:get:secret:prometheus-token
  namespace: monitoring
  labels: {podsteward/stack: podsteward}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsteward:get:secret:prometheus-token"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "podsteward:reaper"}
