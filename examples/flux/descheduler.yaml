# A descheduler as Flux installs it: every night, in a dry run. `podsteward import -f` turns it into a policy.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: descheduler
  namespace: kube-system
spec:
  interval: 1h
  chart:
    spec:
      chart: descheduler
      version: 0.33.0
      sourceRef: {kind: HelmRepository, name: descheduler}
  values:
    schedule: "0 3 * * *"
    timeZone: Europe/Berlin
    cmdOptions:
      dry-run: true
    deschedulerPolicy:
      maxNoOfPodsToEvictPerNode: 5
      profiles:
        - name: restarts
          pluginConfig:
            - name: RemovePodsHavingTooManyRestarts
              args:
                podRestartThreshold: 5
          plugins:
            deschedule:
              enabled: [RemovePodsHavingTooManyRestarts]
