kind: PolicyTest
now: 2027-01-13T12:00:00Z
defaults:
  metadata:
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: report, controller: true}]
  spec:
    containers: [{name: main}, {name: istio-proxy}]
    volumes: [{name: istio-envoy, emptyDir: {medium: Memory}}]
  status:
    phase: Running
    containerStatuses:
      - &proxy {name: istio-proxy, state: {running: {}}}
      - {name: main, state: {terminated: {exitCode: 0, finishedAt: 2027-01-13T11:00:00Z}}}
pods:
  - metadata: {name: stuck}
  - metadata: {name: proxy-first, annotations: {kubectl.kubernetes.io/default-container: main}}
    spec:
      containers: [{name: istio-proxy}, {name: main}]
  - metadata: {name: working}
    status:
      containerStatuses: [*proxy, {name: main, state: {running: {}}}]
  - metadata: {name: just-ended}
    status:
      containerStatuses: [*proxy, {name: main, state: {terminated: {finishedAt: 2027-01-13T11:58:00Z}}}]
  - metadata: {name: only-proxy-ended}
    status:
      containerStatuses:
        - {name: istio-proxy, state: {terminated: {exitCode: 1, finishedAt: 2027-01-13T11:00:00Z}}}
        - {name: main, state: {running: {}}}
  - metadata: {name: with-results}
    spec:
      volumes: [{name: results, emptyDir: {}}]
  - metadata:
      name: no-job
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]
expect:
  - {pod: stuck, verdict: remove, reasons: [when]}
  - {pod: proxy-first, verdict: remove}
  - {pod: working, verdict: spared, reasons: [when]}
  - {pod: just-ended, verdict: spared, reasons: [when]}
  - {pod: only-proxy-ended, verdict: spared, reasons: [when]}
  - {pod: with-results, verdict: protected, reasons: [local-storage]}
  - {pod: no-job, verdict: out-of-scope}
