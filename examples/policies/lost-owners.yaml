# Removes pods whose owner has gone or has failed. It needs `podsteward rbac --owners jobs.batch`.
# For another kind of owner, add it to the scope and to that command.
kind: ReaperPolicy
name: lost-owners
schedule: "@every 10m" # each run reads every owner
scope:
  ownerKinds: [Job, ReplicaSet, StatefulSet]
rules:
  maxTimeInState: 1h # time for the garbage collector, and to read a failed pod's log
  when:
    - message: its owner has gone or has failed
      expression: >-
        owner == null
        || owner.?status.?conditions.orValue([]).exists(c, c.type == 'Failed' && c.status == 'True')
guards:
  workload: false # nothing will replace these pods
