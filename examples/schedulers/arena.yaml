# A fleet that keeps half of its rooms free. Its servers ping the rooms API, as they would ping Maestro.
name: arena
game: arena
maxSurge: 25%
occupiedRooms: drain # a rollout or a scale-down never ends a match
minReadySeconds: 60 # an old room goes only for a new one that has served this long
autoscaling:
  enabled: true
  min: 4
  max: 200
  cooldown: 60
  policy:
    type: roomOccupancy
    parameters:
      roomOccupancy:
        readyTarget: 0.5
portRange:
  start: 40000
  end: 60000
spec:
  terminationGracePeriod: 100s
  containers:
    - name: game
      image: example.com/arena:1.0.0
      imagePullPolicy: IfNotPresent
      environment:
        - name: MODE
          value: ranked
      requests: {cpu: 100m, memory: 64Mi}
      limits: {cpu: 500m, memory: 128Mi}
      ports:
        - {name: play, protocol: udp, port: 7777}
