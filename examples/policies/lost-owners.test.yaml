kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  status: {phase: Running, startTime: 2027-01-13T08:00:00Z}
objects:
  - kind: Job
    metadata: {name: failed}
    status:
      conditions: [{type: Failed, status: "True"}]
  - kind: Job
    metadata: {name: running, uid: second}
pods:
  - metadata: {name: of-failed, ownerReferences: [{kind: Job, name: failed, controller: true}]}
  - metadata: {name: of-deleted, ownerReferences: [{kind: ReplicaSet, name: deleted, controller: true}]}
  - metadata: {name: of-earlier-namesake, ownerReferences: [{kind: Job, name: running, uid: first, controller: true}]}
  - metadata: {name: working, ownerReferences: [{kind: Job, name: running, uid: second, controller: true}]}
  - metadata: {name: recent, ownerReferences: [{kind: Job, name: failed, controller: true}]}
    status: {startTime: 2027-01-13T11:30:00Z}
  - metadata: {name: bare}
expect:
  - {pod: of-*, verdict: remove, reasons: [when]}
  - {pod: working, verdict: spared, reasons: [when]}
  - {pod: recent, verdict: spared, reasons: [max-time-in-state]}
  - {pod: bare, verdict: out-of-scope}
