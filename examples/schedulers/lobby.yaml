# A fixed number of rooms, from a full pod template. A Ready pod is a ready room, so the server need not ping.
name: lobby
game: arena
maxSurge: 2
roomsReplicas: 5
readiness: probe
occupiedRooms: drain
drainTimeout: 2h # after this, a rollout ends the matches that still run in old rooms
minReadySeconds: 60
timeouts:
  startup: 5m # long enough for a new node to join and pull the image
portRange:
  start: 40000
  end: 60000
spec:
  template:
    metadata:
      labels:
        team: social
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: lobby
          image: example.com/lobby:1.0.0
          args: [--port, "8080"]
          ports:
            - {name: play, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {}
