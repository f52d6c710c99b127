# A DeschedulerPolicy, as the descheduler reads it. Try it with:
#   podsteward plan -f examples/descheduler/policy.yaml
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 5
profiles:
  - name: upkeep
    pluginConfig:
      - name: DefaultEvictor
        args:
          nodeFit: true
          podProtections:
            extraEnabled: [PodsWithPVC]
      - name: RemovePodsViolatingNodeTaints
      - name: RemovePodsViolatingTopologySpreadConstraint
      - name: LowNodeUtilization
        args:
          thresholds: {cpu: 20, pods: 15}
          targetThresholds: {cpu: 60, pods: 50}
    plugins:
      deschedule:
        enabled: [RemovePodsViolatingNodeTaints]
      balance:
        enabled: [RemovePodsViolatingTopologySpreadConstraint, LowNodeUtilization]
