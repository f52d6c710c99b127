# Gives a crash-looping pod a fresh start. If its replacements crash too, the loop guard backs off and then stops.
kind: ReaperPolicy
name: crash-loops
scope:
  namespaces:
    exclude: [kube-system]
rules:
  containerStatuses: [CrashLoopBackOff]
  minRestarts: 5
protections:
  localStorage: false # a crashing container's scratch files are not worth keeping
