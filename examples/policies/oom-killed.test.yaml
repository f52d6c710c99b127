kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  metadata:
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: worker, controller: true}]
  spec:
    volumes: [{name: cache, emptyDir: {medium: Memory}}]
  status: {phase: Running}
pods:
  - metadata: {name: leaking}
    status:
      containerStatuses:
        - {name: proxy, restartCount: 0}
        - name: main
          restartCount: 4
          lastState: &killed {terminated: {reason: OOMKilled, finishedAt: 2027-01-13T11:50:00Z}}
  - metadata: {name: well-once-killed}
    status:
      containerStatuses:
        - {name: proxy, restartCount: 9}
        - {name: main, restartCount: 1, lastState: *killed}
  - metadata: {name: well-since-yesterday}
    status:
      containerStatuses:
        - {name: main, restartCount: 4, lastState: {terminated: {reason: OOMKilled, finishedAt: 2027-01-12T09:00:00Z}}}
  - metadata: {name: crashing}
    status:
      containerStatuses:
        - {name: main, restartCount: 4, lastState: {terminated: {reason: Error, finishedAt: 2027-01-13T11:50:00Z}}}
expect:
  - {pod: leaking, verdict: remove, reasons: [when]}
  - {pod: well-*, verdict: spared, reasons: [when]}
  - {pod: crashing, verdict: spared, reasons: [when]}
