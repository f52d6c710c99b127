# Ends a Job's pod whose main container is done while a sidecar, such as a mesh's proxy, runs on.
# The Job counts the pod as failed, and tries again within its backoffLimit. Native sidecars are the lasting cure.
kind: ReaperPolicy
name: job-sidecars
scope:
  ownerKinds: [Job]
rules:
  podStatusPhases: [Running]
  when:
    - message: its main container ended over 5 minutes ago
      # The main container is the one that kubectl picks: the annotated one, or else the first.
      expression: >-
        object.status.containerStatuses.exists(status,
          status.name == object.metadata.?annotations[?'kubectl.kubernetes.io/default-container']
            .orValue(object.spec.containers[0].name)
          && has(status.state.terminated)
          && now - timestamp(status.state.terminated.finishedAt) > duration('5m'))
    - message: another container still runs
      expression: object.status.containerStatuses.exists(status, has(status.state.running))
protections:
  localStorage:
    exceptVolumes: [istio-*, workload-socket, workload-certs, credential-socket]
