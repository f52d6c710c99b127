kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  metadata: {namespace: pr-412, creationTimestamp: 2027-01-10T12:00:00Z}
  status: {phase: Running}
objects:
  - kind: Namespace
    metadata: {name: pr-412, labels: {environment: preview, team: checkout}}
pods:
  - metadata: {name: over, annotations: {janitor/ttl: 2d}}
  - metadata: {name: stays-a-week, annotations: {janitor/ttl: 1w}}
  - metadata: {name: stays-forever, annotations: {janitor/ttl: forever}}
  - metadata: {name: stays-without}
  - metadata: {name: garbled, annotations: {janitor/ttl: two days}}
  - metadata: {name: elsewhere, namespace: shop, annotations: {janitor/ttl: 2d}}
expect:
  - {pod: over, verdict: held, reasons: [ttl-key, notice]}
  - {pod: stays-*, verdict: spared, reasons: [ttl-key]}
  - {pod: garbled, verdict: spared, unreadable: true}
  - {pod: shop/elsewhere, verdict: out-of-scope}
