# A fleet that finds its own buffer, is ready for its weekly tournament, and tries each release on a few rooms first.
name: launch
game: arena
maxSurge: 25%
occupiedRooms: drain
minReadySeconds: 60
placement: packed
canary: {rooms: 10%, duration: 30m}
autoscaling:
  enabled: true
  min: 0
  max: 2000
  schedules:
    - {name: tournament, timeZone: Europe/Berlin, days: Sat, hours: "18:00-23:00", min: 200}
  policy:
    type: serviceLevel
    parameters:
      serviceLevel: {unmetShare: 0.001}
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
