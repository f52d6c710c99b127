"""Keys that descheduler/v1alpha2 has moved or dropped, by where users leave them, and what to write instead."""

_SWITCHES = (
    *("evictLocalStoragePods", "evictSystemCriticalPods", "evictDaemonSetPods", "evictFailedBarePods"),
    *("ignorePvcPods", "ignorePodsWithoutPDB", "nodeFit"),
)
_WRAPPERS = (
    *("params", "podLifeTime", "failedPods", "podsHavingTooManyRestarts", "removeDuplicates"),
    "nodeResourceUtilizationThresholds",
)
_PRIORITY = {
    "thresholdPriority": "priorityThreshold: {value: VALUE}",
    "thresholdPriorityClassName": "priorityThreshold: {name: VALUE}",
}
_EVICTOR_ARGUMENTS = {key: f"{key}: VALUE" for key in (*_SWITCHES, "priorityThreshold")} | _PRIORITY
_IN_EVICTOR = {
    key: f"belongs to the DefaultEvictor; add `{written}` to its args in each profile. If a pluginConfig has no entry "
    f"for it, write `- {{name: DefaultEvictor, args: {{{written}}}}}`"
    for key, written in _EVICTOR_ARGUMENTS.items()
}
_OF_A_STRATEGY = {
    "enabled": "is from v1alpha1; for true, list the plugin under plugins.deschedule.enabled or "
    "plugins.balance.enabled, and for false, remove its entry",
    "weight": "is from v1alpha1, and has no successor; remove it",
}

FROM_TOP = _IN_EVICTOR | {
    "strategies": "is from v1alpha1; `podsteward import` converts such a policy. By hand, give each enabled strategy "
    "an entry in pluginConfig under profiles, with its params as args, and list it under plugins.deschedule.enabled or "
    "plugins.balance.enabled"
}
FROM_PLUGINS = {"evict": "is an extension point that was removed; remove it, as the DefaultEvictor is always on"}
FROM_PLUGIN_CONFIG = _OF_A_STRATEGY | {"params": "is from v1alpha1; write args"}
FROM_EVICTOR = {key: f"is from v1alpha1; write `{written}`" for key, written in _PRIORITY.items()}
FROM_STRATEGY = {
    **_OF_A_STRATEGY,
    **{key: f"{fix} (in a ReaperPolicy, use protections)" for key, fix in _IN_EVICTOR.items()},
    **dict.fromkeys(_WRAPPERS, "is from v1alpha1; remove this line, and move the keys under it up one level"),
    "labelSelector": "unknown key for this plugin; move it to the args of the DefaultEvictor, for the whole profile",
}
FROM_POD_LIFE_TIME = FROM_STRATEGY | {"podStatusPhases": "is from v1alpha1; write `states: VALUE`"}
FROM_UTILIZATION = FROM_STRATEGY | {
    "namespaces": "is not read by this plugin; write `evictableNamespaces: {exclude: [...]}`, which takes no include"
}
FROM_TOPOLOGY_SPREAD = FROM_STRATEGY | {
    "includeSoftConstraints": "is from v1alpha1; for true, write `constraints: [DoNotSchedule, ScheduleAnyway]`, "
    "and for false, remove it"
}
