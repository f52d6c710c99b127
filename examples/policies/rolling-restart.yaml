# Restarts pods that are a week old, at night. The workload guard takes one replica, and waits for its replacement.
kind: ReaperPolicy
name: rolling-restart
scope:
  labels: restart=weekly
rules:
  maxDuration: 7d
guards:
  massMatch: false # replicas that started together come of age together
  windows:
    timeZone: America/New_York
    allow:
      - hours: 01:00-05:00
