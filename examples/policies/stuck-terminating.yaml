# Deletes by force what has been terminating for an hour. A StatefulSet's pod may still run on a lost node, so it stays.
kind: ReaperPolicy
name: stuck-terminating
schedule: "@every 10m"
scope:
  ownerKinds:
    exclude: [StatefulSet]
rules:
  maxTerminating: 1h
force: true
