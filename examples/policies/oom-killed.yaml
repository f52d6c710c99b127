# Gives a fresh start to a pod that keeps running out of memory. The restarts are those of that one container.
kind: ReaperPolicy
name: oom-killed
scope:
  namespaces:
    exclude: [kube-system]
rules:
  podStatusPhases: [Running]
  when:
    - message: a container has restarted 3 times or more, and was OOM-killed within the last hour
      expression: >-
        object.status.containerStatuses.exists(status,
          status.restartCount >= 3
          && status.?lastState.?terminated.?reason.orValue('') == 'OOMKilled'
          && now - timestamp(status.lastState.terminated.finishedAt) < duration('1h'))
protections:
  localStorage:
    exceptMedia: [Memory] # it counts towards the pod's memory, and outlives a container's restart
