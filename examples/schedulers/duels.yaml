# Each room holds up to 8 matches, and 3 empty rooms always wait.
name: duels
game: duels
maxSurge: 10%
occupiedRooms: drain
minReadySeconds: 60
matchAllocation:
  maxMatches: 8
autoscaling:
  enabled: true
  min: 3
  max: -1 # no limit
  cooldown: 120
  policy:
    type: fixedBuffer
    parameters:
      fixedBuffer:
        amount: 3
spec:
  terminationGracePeriod: 300s
  containers:
    - name: game
      image: example.com/duels:1.0.0
      imagePullPolicy: IfNotPresent
      requests: {cpu: 250m, memory: 128Mi}
      limits: {cpu: 1, memory: 256Mi}
      ports:
        - name: play
          protocol: udp
          port: 7777
          hostPortRange: {start: 40000, end: 50000}
