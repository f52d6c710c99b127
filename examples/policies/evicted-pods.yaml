# Clears away pods that a kubelet evicted, once people have had half an hour to look at them.
kind: ReaperPolicy
name: evicted-pods
schedule: "@every 5m"
rules:
  podStatusPhases: [Failed] # lets the API server leave every other pod out of the list
  podStatuses: [Evicted]
  maxTimeInState: 30m
