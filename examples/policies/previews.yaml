# Removes preview pods when the lifetime in their janitor/ttl is over, and tells their team's channel.
# A namespace's label `team` names the channel; examples/channels/ has two.
kind: ReaperPolicy
name: previews
scope:
  namespaces:
    labels: environment=preview
rules:
  ttlKey: janitor/ttl
notice: 15m
notify:
  namespaceLabel: team
  channel: platform # for a namespace without the label
protections:
  noOwner: false
  localStorage: false
guards:
  workload: false
  massMatch: false
