"""`podsteward import`: the files that install the descheduler or pod-reaper, as policies.

`policies` is the entry point. `manifests`, `gitops` and `chart` find the tools, `descheduler` and `pod_reaper` write a
document for each, and `installation` keeps its schedule and its dry run.
"""
