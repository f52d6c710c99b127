# A policy that is still in its ConfigMap, with the one key that podsteward adds.
apiVersion: v1
kind: ConfigMap
metadata:
  name: descheduler
  namespace: kube-system
data:
  policy.yaml: |
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    podsteward:
      name: restarts
      schedule: "@every 5m"
      dryRun: false
      guards:
        loop: true
    profiles:
      - name: restarts
        pluginConfig:
          - name: RemovePodsHavingTooManyRestarts
            args:
              podRestartThreshold: 5
              includingInitContainers: true
        plugins:
          deschedule:
            enabled: [RemovePodsHavingTooManyRestarts]
