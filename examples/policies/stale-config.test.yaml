kind: PolicyTest
name: only pods that use a changed ConfigMap go
now: 2027-01-13T12:00:00Z
defaults:
  metadata:
    labels: {restart: on-config-change}
    ownerReferences: [{kind: StatefulSet, name: web, controller: true}]
  spec:
    volumes: [{name: config, configMap: {name: settings}}]
  status: {phase: Running, startTime: 2027-01-13T09:00:00Z}
objects:
  - kind: ConfigMap
    metadata: {name: settings, managedFields: [{time: 2027-01-13T11:00:00Z}]}
  - kind: ConfigMap
    metadata: {name: kube-root-ca.crt, managedFields: [{time: 2027-01-13T11:00:00Z}]}
pods:
  - metadata: {name: stale-volume}
  - metadata: {name: stale-variables}
    spec:
      volumes: null
      containers: [{name: main, envFrom: [{configMapRef: {name: settings}}]}]
  - metadata: {name: fine-restarted}
    status: {startTime: 2027-01-13T11:30:00Z}
  - metadata: {name: fine-only-the-ca}
    spec:
      volumes: [{name: token, projected: {sources: [{configMap: {name: kube-root-ca.crt}}]}}]
  - metadata: {name: fine-optional}
    spec:
      volumes: [{name: config, configMap: {name: extras, optional: true}}]
expect:
  - {pod: stale-*, verdict: remove, reasons: [when]}
  - {pod: fine-*, verdict: spared, reasons: [when]}
---
kind: PolicyTest
name: Ready replicas go one at a time
now: 2027-01-13T12:00:00Z
defaults:
  metadata:
    labels: {restart: on-config-change}
    ownerReferences: [{kind: StatefulSet, name: web, controller: true}]
  spec:
    volumes: [{name: config, configMap: {name: settings}}]
  status:
    phase: Running
    startTime: 2027-01-13T09:00:00Z
    conditions: [{type: Ready, status: "True"}]
objects:
  - kind: ConfigMap
    metadata: {name: settings, managedFields: [{time: 2027-01-13T11:00:00Z}]}
pods:
  - metadata: {name: web-0}
  - metadata: {name: web-1}
  - metadata: {name: web-2}
expect:
  - {pod: web-0, verdict: remove}
  - {pod: "web-[12]", verdict: held, reasons: [workload]}
