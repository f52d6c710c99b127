kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  metadata:
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: payments, controller: true}]
  status: {phase: Running}
pods:
  - metadata: {name: recalled}
    spec:
      containers: [{name: main, image: "example.com/payments:2.4.1"}]
  - metadata: {name: recalled-init}
    spec:
      initContainers: [{name: migrate, image: "example.com/payments:2.4.1@sha256:0a1b"}]
      containers: [{name: main, image: "example.com/web:7"}]
  - metadata: {name: later-tag}
    spec:
      containers: [{name: main, image: "example.com/payments:2.4.10"}]
  - metadata: {name: bare, ownerReferences: null}
    spec:
      containers: [{name: main, image: "example.com/payments:2.4.1"}]
expect:
  - {pod: recalled*, verdict: remove, reasons: [when]}
  - {pod: later-tag, verdict: spared, reasons: [when]}
  - {pod: bare, verdict: protected, reasons: [no-owner]}
