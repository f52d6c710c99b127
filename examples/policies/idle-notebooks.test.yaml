kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  status: {phase: Running}
pods:
  - metadata: {name: idle, annotations: {example.com/last-activity: 2027-01-13T09:30:00Z}}
  - metadata: {name: busy, annotations: {example.com/last-activity: 2027-01-13T11:30:00Z}}
  - metadata: {name: garbled, annotations: {example.com/last-activity: yesterday}}
  - metadata:
      name: kept
      annotations:
        example.com/last-activity: 2027-01-13T09:30:00Z
        descheduler.alpha.kubernetes.io/prefer-no-eviction: "true"
  - metadata: {name: hub}
expect:
  - {pod: idle, verdict: held, reasons: [when, notice]} # in a test, no notice has run
  - {pod: busy, verdict: spared, reasons: [when]}
  - {pod: garbled, verdict: spared, unreadable: true}
  - {pod: kept, verdict: protected, reasons: [no-eviction]}
  - {pod: hub, verdict: out-of-scope}
