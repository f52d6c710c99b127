# Rooms of ../game-server/server.py that hold two matches each, for matchmaker.py to fill.
name: arena
game: guess
maxSurge: 2
roomsReplicas: 3
matchAllocation: {maxMatches: 2}
occupiedRooms: drain # a rollout or a scale-down never ends a match
portRange: {start: 40000, end: 60000}
spec:
  terminationGracePeriod: 300s
  containers:
    - name: game
      image: example.com/guess:1
      imagePullPolicy: IfNotPresent
      environment:
        - {name: HOST, value: 0.0.0.0} # in its pod; the sandbox keeps it to loopback
        - {name: PING_SECONDS, value: "5"} # a room learns of an allocation from its next ping
      requests: {cpu: 50m, memory: 32Mi}
      limits: {cpu: 200m, memory: 64Mi}
      ports:
        - {name: play, protocol: tcp, port: 7777}
