# Evicts a random replica now and then, in namespaces that opted in, and only while people are at work.
kind: ReaperPolicy
name: office-hours-chaos
schedule: "@every 30m"
scope:
  namespaces:
    labels: chaos=enabled
  ownerKinds: [Deployment]
rules:
  chaosChance: 0.05
order: random
guards:
  caps:
    perCycle: 1
  windows:
    timeZone: Europe/Berlin
    allow:
      - days: Mon-Fri
        hours: 10:00-16:00
    deny:
      - dates: 2026-12-24..2027-01-03
