# Restarts pods that started before one of their ConfigMaps last changed, one replica at a time.
# It needs `podsteward rbac --config-maps`.
kind: ReaperPolicy
name: stale-config
scope:
  labels: restart=on-config-change
rules:
  podStatusPhases: [Running]
  when:
    - message: it started before its ConfigMap last changed
      # Every pod mounts kube-root-ca.crt. A ConfigMap that does not exist has no changedAt.
      expression: >-
        configMaps.exists(used,
          used.name != 'kube-root-ca.crt'
          && has(used.changedAt)
          && timestamp(object.status.startTime) < timestamp(used.changedAt))
guards:
  massMatch: false # one change makes every replica stale
  loop: false # a second change soon after the first is no sign that restarts do not help
