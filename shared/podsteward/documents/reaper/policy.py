"""`kind: ReaperPolicy`. Its `rules` and `overrides` blocks are made from the registry of rules."""

from collections.abc import Iterator
from datetime import timedelta
from math import ceil
from typing import Annotated, Any, Literal, Self

import pydantic

from podsteward.documents.channel import without_url
from podsteward.documents.descheduler.metrics import MetricsProviders, prometheus_of, provider_warnings
from podsteward.documents.descheduler.plugins import StrategiesBlock, strategies_in
from podsteward.documents.document import DocumentKind, ResourceType
from podsteward.documents.parsing import RawDocument
from podsteward.documents.policy_blocks import GuardsBlock, PolicyName, ScheduleText, stored_as_written
from podsteward.documents.reaper.protections import REAPER_POLICY_DEFAULTS, ProtectionsBlock
from podsteward.documents.reaper.scope import ScopeBlock
from podsteward.documents.reaper.when import WhenBlock, load_when
from podsteward.documents.schema import (
    Duration,
    LabelKey,
    Name,
    Schema,
    String,
    from_list,
    from_text,
    validate,
)
from podsteward.documents.statuses import RULE_KEYS, parser_of, rule_warnings
from podsteward.model.errors import BadInput
from podsteward.model.selectors import Selector
from podsteward.model.text import camel_case
from podsteward.rules.reaper.conditions.registry import KEY, RULES, STUCK_TERMINATING, WORDS, Rule
from podsteward.rules.reaper.conditions.rule_set import ANYTHING, ORDERS, ActiveRule, Bounds, RuleSet
from podsteward.rules.reaper.evictor import Profile
from podsteward.rules.reaper.guards.notice import Notify
from podsteward.rules.reaper.guards.table import Guards
from podsteward.rules.reaper.moves import MoveSettings
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.reaper.schedule import Schedule
from podsteward.rules.reaper.strategies.base import NodeFilter

LONGEST_NOTICE = timedelta(days=365)


def _field(rule: Rule[Any]) -> str:
    return rule.code.replace("-", "_")


def _value(rule: Rule[Any]) -> Any:
    read = from_list if rule.value_type.is_list else from_text
    return Annotated[Any, read(parser_of(rule, RULE_KEYS), numeric=rule.value_type not in (WORDS, KEY))]


class _BoundsBlock(Schema):
    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        bounds = self.build()
        if bounds.min is not None and bounds.max is not None and bounds.min > bounds.max:
            raise ValueError("min is above max; swap them")
        return self

    def build(self) -> Bounds:
        return Bounds(**dict(self))


def _bounds(rule: Rule[Any]) -> Any:
    ends: dict[str, Any] = dict.fromkeys(("min", "max") if rule.value_type.lenient_end else (), (_value(rule), None))
    return pydantic.create_model(f"{rule.key}Bounds", __base__=_BoundsBlock, **ends) | None


_RULES: dict[str, Any] = {_field(rule): (_value(rule), None) for rule in RULES}
_OVERRIDES: dict[str, Any] = {_field(rule): (_bounds(rule), None) for rule in RULES if rule.overridable}
RulesBlock: Any = pydantic.create_model("Rules", __base__=Schema, when=(WhenBlock, ()), **_RULES)
OverridesBlock: Any = pydantic.create_model("Overrides", __base__=Schema, **_OVERRIDES)
Order: Any = Literal[tuple(ORDERS)]


class NotifyBlock(Schema):
    """A name alone stands for `channel`."""

    model_config = pydantic.ConfigDict(json_schema_extra={"type": ["object", "string"]})

    channel: Name = ""
    namespace_label: LabelKey = pydantic.Field("", description="Where a namespace has it, it names the channel")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        if without_url(data) == {}:
            raise ValueError("is empty; give channel or namespaceLabel, or remove the key")
        return {"channel": data} if isinstance(data, str | int | float) else data


class MovesBlock(Schema):
    """For the strategies that move pods, which evict a pod only if its replacement has a place that mends the fault."""

    node_autoscaler: bool = pydantic.Field(False, description="true: a replacement that fits no node gets a new one")
    substitute: bool = pydantic.Field(False, description="true: a pod may go in place of one that has no destination")


def _notice_period(period: timedelta) -> timedelta:
    if not timedelta(seconds=1) <= period <= LONGEST_NOTICE:
        raise ValueError(f"must be from 1s to {LONGEST_NOTICE.days}d; for no notice, remove the key")
    return period


class ReaperPolicyDocument(Schema):
    """Which pods to remove, what protects them, and how fast they may go."""

    api_version: Literal["podsteward/v1"] = "podsteward/v1"
    kind: Literal["ReaperPolicy"]
    name: PolicyName
    description: String = ""
    schedule: ScheduleText = Schedule()
    dry_run: bool = False
    scope: ScopeBlock | None = None
    rules: RulesBlock | None = None
    strategies: StrategiesBlock | None = None
    moves: MovesBlock | None = None
    metrics_providers: MetricsProviders = ()
    overrides: OverridesBlock | None = None
    protections: ProtectionsBlock | None = None
    guards: GuardsBlock | None = None
    notice: Annotated[Duration, pydantic.AfterValidator(_notice_period)] | None = None
    notify: NotifyBlock | None = None
    order: Order = "oldest-first"
    action: Literal["evict", "delete"] = "evict"
    grace_period: Duration | None = None
    force: bool = False
    run_duration: Duration | None = None
    compatibility: Literal["pod-reaper"] | None = None  # rules and protections act as they do with variables


def load_reaper_policy(raw: RawDocument) -> Policy:
    document = validate(ReaperPolicyDocument, raw)
    rules = _active_rules(document)
    when, problems = load_when(getattr(document.rules, "when", ()), raw)
    if problems := problems + [raw.problem(path, message) for path, message in _conflicts(document, rules)]:
        raise BadInput(*problems)
    protections = (document.protections or ProtectionsBlock()).build(
        REAPER_POLICY_DEFAULTS, _how_to_lift, finished_pods_may_go=not document.compatibility
    )
    scope = (document.scope or ScopeBlock()).build()
    rule_set = RuleSet(rules, document.order, like_pod_reaper=bool(document.compatibility), when=when)
    node_filter = NodeFilter(scope.node_labels or Selector(), scope.nodes)
    by_strategy = tuple(
        arguments.profile(
            Profile(name, scope, protections, rule_set), node_filter, prometheus_of(document.metrics_providers)
        )
        for name, arguments in strategies_in(document.strategies)
    )
    moves_pods = any(profile.source and profile.source.moves_pods for profile in by_strategy)
    guards = Guards(pdb=document.action == "evict", run_duration=document.run_duration, notice=document.notice)
    return Policy(
        name=document.name,
        profiles=by_strategy or (Profile("rules", scope, protections, rule_set),),
        guards=(document.guards or GuardsBlock()).build(guards, on_by_default=True),
        schedule=document.schedule,
        evict=document.action == "evict",
        grace_seconds=whole_seconds(document.grace_period),
        force=document.force,
        dry_run=document.dry_run,
        notify=Notify(document.notify.channel, document.notify.namespace_label) if document.notify else Notify(),
        moves=MoveSettings(**dict(document.moves or MovesBlock())) if moves_pods else None,
        warnings=tuple(_warnings(raw, document, rules, moves_pods=moves_pods)),
    )


def _warnings(
    raw: RawDocument, document: ReaperPolicyDocument, rules: tuple[ActiveRule, ...], *, moves_pods: bool
) -> Iterator[str]:
    if any(active.rule is STUCK_TERMINATING for active in rules) and not document.force:
        yield "maxTerminating only reports stuck pods; add force: true to delete them"
    for active in rules:
        yield from (raw.problem(["rules", active.rule.key], problem) for problem in rule_warnings(active, RULE_KEYS))
    yield from (raw.problem(path, message) for path, message in provider_warnings(document.metrics_providers))
    strategies = dict(strategies_in(document.strategies))
    if strategies and "order" in document.model_fields_set:
        yield raw.problem(["order"], "has no effect, since each strategy has its own order")
    if document.moves and not moves_pods:
        yield raw.problem(["moves"], "has no effect, since none of the policy's strategies moves pods")
    for name, arguments in strategies.items():
        yield from (raw.problem(["strategies", name, *path], message) for path, message in arguments.warnings())


def whole_seconds(grace: timedelta | None) -> int | None:
    """Round up, so that a short grace period does not become 0, which kills at once."""
    return None if grace is None else ceil(grace.total_seconds())


def _how_to_lift(code: str) -> str:
    key = f"protections.{camel_case(code)}"
    if code == "local-storage":
        return f"name the volume in {key}.exceptVolumes, or set {key}: false"
    return f"remove {key}" if code.endswith("selector") else f"set {key}: false"


def _active_rules(document: ReaperPolicyDocument) -> tuple[ActiveRule, ...]:
    active = []
    for rule in RULES:
        value, written = (getattr(block, _field(rule), None) for block in (document.rules, document.overrides))
        bounds = written.build() if written else None
        if document.compatibility and bounds == Bounds():
            bounds = ANYTHING
        if value is not None or (bounds and document.compatibility):
            active.append(ActiveRule(rule, value, f"rules.{rule.key}", bounds))
    return tuple(active)


def _conflicts(document: ReaperPolicyDocument, rules: tuple[ActiveRule, ...]) -> list[tuple[list[str], str]]:
    in_use = {active.rule.code for active in rules}
    conflicts = [
        (["overrides", rule.key], f"overrides a rule that the policy does not have; add rules.{rule.key}")
        for rule in RULES
        if getattr(document.overrides, _field(rule), None) and rule.code not in in_use
    ]
    if not (rules or getattr(document.rules, "when", ()) or any(strategies_in(document.strategies))):
        conflicts.append((["rules"], "the policy has no rule; add one, such as maxDuration: 24h, or a strategy"))
    else:
        blocks = {"scope": document.scope, "rules": document.rules, "strategies": document.strategies}
        emptied = [key for key, block in blocks.items() if block and not block.model_fields_set]
        conflicts += [([key], "is empty; fill it in, or remove the key") for key in emptied]
    for name, arguments in strategies_in(document.strategies):
        if (metrics := arguments.metrics) and metrics.prometheus and not prometheus_of(document.metrics_providers):
            conflicts.append((["strategies", name, "metricsUtilization"], metrics.lacks_provider))
    if document.force and STUCK_TERMINATING.code not in in_use:
        conflicts.append((["force"], "is only for stuck terminating pods; add rules.maxTerminating, or remove force"))
    return conflicts


REAPER_POLICY = DocumentKind(
    "ReaperPolicy", ResourceType.POLICY, ReaperPolicyDocument, stored_as_written(load_reaper_policy)
)
