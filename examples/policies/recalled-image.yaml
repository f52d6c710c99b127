# Evicts pods that run a recalled image. Mend their workloads too, or the loop guard gives up on the replacements.
kind: ReaperPolicy
name: recalled-image
rules:
  podStatusPhases: [Pending, Running]
  when:
    - message: it runs payments 2.4.1, which is recalled
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.image.split('@')[0] == 'example.com/payments:2.4.1')
