# Nothing in a CI namespace lives for more than 2 hours. A build may ask for up to 12 with pod-reaper/max-duration.
kind: ReaperPolicy
name: ci-lifetime
schedule: "@every 5m"
scope:
  namespaces: [ci, ci-*]
rules:
  maxDuration: 2h
overrides:
  maxDuration: {max: 12h}
protections:
  noOwner: false # build pods are often bare
  localStorage: false
  noEviction: false # or a build could annotate its way out
guards:
  workload: false
  massMatch: false # on a quiet night, every pod that is left is a forgotten one
