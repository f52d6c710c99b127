"""`kind: DeschedulerPolicy`, as a policy with one profile for each enabled plugin."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import pydantic

from podsteward.documents.descheduler import moved
from podsteward.documents.descheduler.block import Block, Note
from podsteward.documents.descheduler.default_evictor import DefaultEvictor, SelectorText
from podsteward.documents.descheduler.metrics import (
    MetricsProviders,
    MetricsUtilization,
    prometheus_of,
    provider_warnings,
)
from podsteward.documents.descheduler.plugins import (
    IGNORED,
    STRATEGIES,
    Arguments,
    Seconds,
    StrategyArguments,
)
from podsteward.documents.document import DocumentKind, ResourceType
from podsteward.documents.parsing import RawDocument
from podsteward.documents.policy_blocks import GuardsBlock, PolicyName, ScheduleText, stored_as_written
from podsteward.documents.schema import Count, Schema, String, Text, validate
from podsteward.model.errors import BadInput
from podsteward.model.selectors import Selector
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.evictor import Profile
from podsteward.rules.reaper.guards.table import Cap, Guards
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.schedule import Schedule
from podsteward.rules.reaper.strategies.base import NodeFilter

EVICTOR = "DefaultEvictor"
PLUGINS: Mapping[str, type[Arguments]] = {EVICTOR: DefaultEvictor, **STRATEGIES}
_STRATEGY_POINTS = ("deschedule", "balance")
_EVICTOR_POINTS = ("filter", "preevictionfilter")
_FEWEST_NODES = 2
KIND = "DeschedulerPolicy"
API_VERSION = "descheduler/v1alpha2"


class PluginConfig(Block):
    moved_keys = moved.FROM_PLUGIN_CONFIG

    name: Text
    args: dict[str, Any] = {}


class PluginSet(Block):
    enabled: tuple[Text, ...] = ()
    disabled: tuple[Text, ...] = ()


class Plugins(Block):
    moved_keys = moved.FROM_PLUGINS

    deschedule: PluginSet | None = None
    balance: PluginSet | None = None
    filter: PluginSet | None = None
    preevictionfilter: PluginSet | None = None
    presort: PluginSet | None = None
    sort: PluginSet | None = None
    pre_eviction_filter: PluginSet | None = None  # in the descheduler's manual, but ignored by its code


class ProfileBlock(Block):
    name: String = ""
    plugin_config: tuple[PluginConfig, ...] = ()
    plugins: Plugins | None = None


class MetricsCollector(Block):
    enabled: bool = False


class ExtraProtections(Schema):
    fargate: bool = True


class Extras(Schema):
    """podsteward's own settings, under the `podsteward` key. The descheduler ignores that key."""

    name: PolicyName = "descheduler"
    schedule: ScheduleText = Schedule()
    dry_run: bool = False
    guards: GuardsBlock | None = None
    protections: ExtraProtections = ExtraProtections()


class DeschedulerPolicyDocument(Block):
    """The descheduler's own policy."""

    moved_keys = moved.FROM_TOP

    api_version: str = pydantic.Field(json_schema_extra={"const": API_VERSION})
    kind: Literal["DeschedulerPolicy"]
    profiles: tuple[ProfileBlock, ...] = ()
    node_selector: SelectorText = None
    max_no_of_pods_to_evict_total: Count | None = None
    max_no_of_pods_to_evict_per_node: Count | None = None
    max_no_of_pods_to_evict_per_namespace: Count | None = None
    grace_period_seconds: Seconds | None = None
    eviction_failure_event_notification: bool = False
    metrics_providers: MetricsProviders = ()
    metrics_collector: MetricsCollector | None = None
    podsteward: Extras | None = None

    @pydantic.field_validator("api_version")
    @classmethod
    def _is_current(cls, version: str) -> str:
        if version != API_VERSION:
            fix = "`podsteward import -f FILE` turns v1alpha1 into descheduler/v1alpha2"
            raise ValueError(f"{quote(version)} is not supported; {fix}")
        return version

    @pydantic.model_validator(mode="after")
    def _one_source_of_metrics(self) -> Self:
        if self._collects and any(not provider.prometheus for provider in self.metrics_providers):
            raise ValueError("metricsProviders and metricsCollector turn KubernetesMetrics on twice; keep one entry")
        return self

    @property
    def _collects(self) -> bool:
        return bool(self.metrics_collector and self.metrics_collector.enabled)

    def provides(self, metrics: MetricsUtilization) -> bool:
        if metrics.prometheus:
            return prometheus_of(self.metrics_providers) is not None
        return self._collects or any(not provider.prometheus for provider in self.metrics_providers)

    def caps(self) -> tuple[Cap, ...]:
        limits = (
            ("cycle", self.max_no_of_pods_to_evict_total, "maxNoOfPodsToEvictTotal"),
            ("node", self.max_no_of_pods_to_evict_per_node, "maxNoOfPodsToEvictPerNode"),
            ("namespace", self.max_no_of_pods_to_evict_per_namespace, "maxNoOfPodsToEvictPerNamespace"),
        )
        return tuple(Cap(per, limit, key) for per, limit, key in limits if limit is not None)


def load_descheduler_policy(raw: RawDocument) -> Policy:
    document = validate(DeschedulerPolicyDocument, raw)
    readers = [_ProfileReader(raw, document, index) for index in range(len(document.profiles))]
    if problems := [problem for profile in readers for problem in profile.problems]:
        raise BadInput(*problems)
    node_filter = NodeFilter(document.node_selector or Selector(), least=_FEWEST_NODES)
    profiles = tuple(
        profile for point in _STRATEGY_POINTS for one in readers for profile in one.profiles(point, node_filter)
    )
    notes = [*provider_warnings(document.metrics_providers), *(note for profile in readers for note in profile.notes)]
    if document.eviction_failure_event_notification:
        notes.append((["evictionFailureEventNotification"], "sends no event; `plan` and `history` show each refusal"))
    if not profiles:
        notes.append((["profiles"], "no plugin is enabled, so the policy evicts nothing"))
    extras = document.podsteward or Extras()
    return Policy(
        name=extras.name,
        profiles=profiles,
        guards=(extras.guards or GuardsBlock()).build(Guards(pdb=True, caps=document.caps()), on_by_default=False),
        schedule=extras.schedule,
        grace_seconds=document.grace_period_seconds,
        dry_run=extras.dry_run,
        warnings=tuple(raw.problem(path, message) for path, message in notes),
    )


class _ProfileReader:
    """Checks one profile, and gathers all that is wrong with it."""

    def __init__(self, raw: RawDocument, document: DeschedulerPolicyDocument, index: int) -> None:
        self.problems: list[str] = []
        self.notes: list[Note] = []
        self._raw = raw
        self._document = document
        self._profile = document.profiles[index]
        self._at: tuple[str | int, ...] = ("profiles", index)
        is_unique = [profile.name for profile in document.profiles].count(self._profile.name) == 1
        self._name = self._profile.name if self._profile.name and is_unique else f"profiles[{index}]"
        self._arguments: dict[str, Arguments] = {}
        self._enabled: dict[str, str] = {}  # each strategy, and its extension point
        for field, plugins in self._profile.plugins or ():
            if plugins:
                self._read_point(Plugins.model_fields[field].alias or field, plugins)
        for position, config in enumerate(self._profile.plugin_config):
            self._read_config((*self._at, "pluginConfig", position), config)

    def profiles(self, point: str, node_filter: NodeFilter) -> Iterator[Profile]:
        written, extras = self._arguments.get(EVICTOR), self._document.podsteward or Extras()
        evictor = written if isinstance(written, DefaultEvictor) else DefaultEvictor()
        protections = evictor.build(fargate_pods_may_go=not extras.protections.fargate)
        for name, enabled_at in self._enabled.items():
            if enabled_at == point and isinstance(arguments := self._arguments[name], StrategyArguments):
                base = Profile(f"{self._name}/{name}", arguments.scope(), protections)
                yield arguments.profile(base, node_filter, prometheus_of(self._document.metrics_providers))

    def _read_point(self, point: str, plugins: PluginSet) -> None:
        at = [*self._at, "plugins", point]
        if point not in (*_STRATEGY_POINTS, *_EVICTOR_POINTS):
            self.notes.append((at, IGNORED))
            return
        if plugins.disabled:
            self.notes.append(([*at, "disabled"], IGNORED))
        for position, name in enumerate(plugins.enabled):
            if problem := self._cannot_enable(name, point):
                self.problems.append(self._raw.problem([*at, "enabled", position], problem))
            elif name != EVICTOR:
                self._enabled[name] = point

    def _cannot_enable(self, name: str, point: str) -> str | None:
        if name not in PLUGINS:
            return _unknown(name)
        points = _EVICTOR_POINTS if name == EVICTOR else (STRATEGIES[name].point,)
        if point not in points:
            return f"{name} is not a {point} plugin; move it to plugins.{points[0]}.enabled"
        if name != EVICTOR and all(config.name != name for config in self._profile.plugin_config):
            return f"{name} has no entry in pluginConfig; add `- name: {name}` there"
        return None

    def _read_config(self, at: tuple[str | int, ...], config: PluginConfig) -> None:
        if config.name not in PLUGINS:
            self.problems.append(self._raw.problem([*at, "name"], _unknown(config.name)))
            return
        try:
            arguments = validate(PLUGINS[config.name], self._raw, config.args, (*at, "args"))
        except BadInput as error:
            self.problems += error.problems
            return
        if self._arguments.setdefault(config.name, arguments) is not arguments:
            self.notes.append(([*at], f"has no effect, since only the first entry for {config.name} is used"))
        elif config.name != EVICTOR and config.name not in self._enabled:
            self.notes.append(([*at], f"has no effect, since {config.name} is not enabled under plugins"))
        else:
            self.notes += [([*at, "args", *path], message) for path, message in arguments.warnings()]
            metrics = arguments.metrics if isinstance(arguments, StrategyArguments) else None
            if metrics and not self._document.provides(metrics):
                self.problems.append(self._raw.problem([*at, "args", "metricsUtilization"], metrics.lacks_provider))


def _unknown(name: str) -> str:
    return f"{quote(name)} is not a plugin; {suggest(name, PLUGINS)}"


DESCHEDULER_POLICY = DocumentKind(
    "DeschedulerPolicy",
    ResourceType.POLICY,
    DeschedulerPolicyDocument,
    stored_as_written(load_descheduler_policy),
    name_key=("podsteward", "name"),
)
