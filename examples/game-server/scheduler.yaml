# Rooms of server.py, with two kept free. On a cluster, build the Dockerfile and put its image here.
name: arena
game: guess
maxSurge: 2
occupiedRooms: drain # a rollout or a scale-down never ends a match
minReadySeconds: 3 # short, for the sandbox; on a cluster, 60 or more
autoscaling:
  enabled: true
  min: 2
  max: 20
  policy:
    type: fixedBuffer
    parameters:
      fixedBuffer:
        amount: 2
portRange:
  start: 40000
  end: 60000
spec:
  terminationGracePeriod: 300s
  containers:
    - name: game
      image: example.com/guess:1
      imagePullPolicy: IfNotPresent
      environment:
        - {name: HOST, value: 0.0.0.0} # in its pod; the sandbox keeps it to loopback
      requests: {cpu: 50m, memory: 32Mi}
      limits: {cpu: 200m, memory: 64Mi}
      ports:
        - {name: play, protocol: tcp, port: 7777}
