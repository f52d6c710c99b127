# Stops notebooks that have been idle for two hours, half an hour after telling their owners.
# The notebook server, or a sidecar, keeps the time of the last activity in the annotation.
kind: ReaperPolicy
name: idle-notebooks
scope:
  annotations:
    require: {example.com/last-activity: "*"}
rules:
  when:
    - message: it has been idle for over 2 hours
      expression: now - timestamp(object.metadata.annotations['example.com/last-activity']) > duration('2h')
notice: 30m
protections:
  noOwner: false # a hub starts notebooks as bare pods
guards:
  workload: false
  massMatch: false # in the evening, most are idle
