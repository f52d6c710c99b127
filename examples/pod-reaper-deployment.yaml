# A pod-reaper as you may run it today. `podsteward import -f` turns it into a ReaperPolicy.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pod-reaper
spec:
  selector:
    matchLabels: {app: pod-reaper}
  template:
    metadata:
      labels: {app: pod-reaper}
    spec:
      containers:
        - name: reaper
          image: target/pod-reaper
          env:
            - {name: NAMESPACE, value: batch}
            - {name: SCHEDULE, value: "@every 5m"}
            - {name: MAX_DURATION, value: 2h}
            - {name: EXCLUDE_LABEL_KEY, value: keep}
            - {name: EXCLUDE_LABEL_VALUES, value: "true"}
