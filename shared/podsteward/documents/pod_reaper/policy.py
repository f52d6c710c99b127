"""pod-reaper's environment variables, from the function or from a file, as the policy named `env`."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import partial
from hashlib import sha256
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import RawDocument
from podsteward.documents.policy_blocks import GuardsBlock, WindowsBlock
from podsteward.documents.reaper.policy import whole_seconds
from podsteward.documents.reaper.protections import POD_REAPER_DEFAULTS, ProtectionsBlock
from podsteward.documents.schema import S, validate
from podsteward.documents.statuses import VARIABLES, parser_of, rule_warnings
from podsteward.documents.variables import LOG_LEVELS, Variables, one_of, parse_switch
from podsteward.model.durations import parse_duration
from podsteward.model.errors import BadInput
from podsteward.model.selectors import Requirement, Selector, check_dns_label, check_key, check_value
from podsteward.model.text import camel_case, quote, split_list, suggest
from podsteward.rules.reaper.conditions.registry import PHASE, RULES, Rule
from podsteward.rules.reaper.conditions.rule_set import ANYTHING, ORDERS, ActiveRule, RuleSet
from podsteward.rules.reaper.evictor import Profile
from podsteward.rules.reaper.guards.table import Cap, Guards
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.rules.reaper.protections import EVICT_ANNOTATION, PROTECTIONS
from podsteward.rules.reaper.schedule import Schedule, parse_schedule
from podsteward.rules.reaper.scope import Names, Scope

POD_REAPER_RULES = tuple(rule for rule in RULES if rule.name)
OTHER_SPELLINGS = {"POD_PHASE_STATUSES": PHASE.variable, "RULES": "RULES_ENABLED"}
_FILTERS = ("EXCLUDE_LABEL", "REQUIRE_LABEL", "REQUIRE_ANNOTATION")
STACK_VARIABLES = ("DRY_RUN", "LOG_LEVEL", "LOG_FORMAT")  # always set, so they do not turn the policy on
POLICY_VARIABLES = (
    *(rule.variable for rule in POD_REAPER_RULES),
    *(f"{name}_{part}" for name in _FILTERS for part in ("KEY", "VALUES")),
    *OTHER_SPELLINGS,
    *("NAMESPACE", "SCHEDULE", "RUN_DURATION", "GRACE_PERIOD", "EVICT", "MAX_PODS", "POD_SORTING_STRATEGY"),
    *("RULES_ENABLED", "HONOR_ANNOTATIONS", "PROTECTIONS", "GUARDS", "TIME_WINDOWS"),
)
KNOWN_VARIABLES = (*POLICY_VARIABLES, *STACK_VARIABLES)
OFF = "none of pod-reaper's variables is set, so the environment policy is off"


def likely_meant(unknown: str) -> str | None:
    """The variable that this name may be a misspelling of. Ignoring a misspelt name would drop a condition."""
    return next(iter(get_close_matches(unknown.upper(), KNOWN_VARIABLES, n=1, cutoff=0.75)), None)


def policy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The part of an environment that the policy is made from."""
    return {name: environment[name].strip() for name in POLICY_VARIABLES if environment.get(name, "").strip()}


def load_environment_policy(environment: Mapping[str, str], source: str = "") -> Policy | None:
    """None if none of its variables is set. Raises BadInput with every problem, the stack's variables included."""
    variables = Variables(environment, source)
    dry_run = variables.read("DRY_RUN", parse_switch, True)
    variables.read("LOG_LEVEL", one_of(LOG_LEVELS), "")
    variables.read("LOG_FORMAT", one_of(("Logrus", "Fluentd", "JSON")), "")
    rules = _rules(variables)
    order = variables.read("POD_SORTING_STRATEGY", one_of(ORDERS), "name")
    protections = variables.read("PROTECTIONS", partial(_parse_block, ProtectionsBlock, protections_block), None)
    enabled = (protections or ProtectionsBlock()).build(POD_REAPER_DEFAULTS, _how_to_lift, finished_pods_may_go=False)
    profile = Profile("rules", _scope(variables), enabled, RuleSet(rules, order, like_pod_reaper=True))
    max_pods = variables.read("MAX_PODS", parse_max_pods, 0)
    guards = variables.read("GUARDS", partial(_parse_block, GuardsBlock, guards_block), GuardsBlock())
    windows = variables.read("TIME_WINDOWS", partial(_parse_block, WindowsBlock, windows_block), None)
    guards = guards.model_copy(update={"windows": windows})
    schedule = variables.read("SCHEDULE", parse_schedule, Schedule())
    evict = variables.read("EVICT", parse_switch, False)
    grace_period = variables.read("GRACE_PERIOD", parse_duration, None)
    run_duration = variables.read("RUN_DURATION", parse_duration, None)
    caps = (Cap("cycle", max_pods, "MAX_PODS"),) if max_pods else ()
    settings = policy_variables(environment)
    policy = Policy(
        name=ENVIRONMENT_POLICY,
        profiles=(profile,),
        guards=guards.build(Guards(pdb=evict, caps=caps, run_duration=run_duration), on_by_default=False),
        schedule=schedule,
        evict=evict,
        grace_seconds=whole_seconds(grace_period),
        fingerprint=sha256(json.dumps([settings, dry_run]).encode()).hexdigest()[:16],
        warnings=tuple(_warnings(rules, are_named=bool(settings.keys() & {"RULES_ENABLED", "RULES"}))),
    )
    variables.finish()
    return policy if settings else None


def _rules(variables: Variables) -> tuple[ActiveRule, ...]:
    list_name = _spelling(variables, "RULES_ENABLED")
    enabled = variables.read(list_name, _rule_names, POD_REAPER_RULES)
    override = ANYTHING if variables.read("HONOR_ANNOTATIONS", parse_switch, True) else None
    active = []
    for rule in POD_REAPER_RULES:
        name = _spelling(variables, rule.variable)
        default = variables.read(name, parser_of(rule, VARIABLES), None)
        if rule in enabled:
            active.append(ActiveRule(rule, default, name, override))
        elif name in variables.values:  # ignoring it would drop a condition, and reap more
            variables.refuse(name, f"is set, but {list_name} leaves {rule.name} out; add it there, or unset {name}")
    return tuple(active)


def _spelling(variables: Variables, name: str) -> str:
    """The spelling under which a variable is set."""
    for other in (other for other, usual in OTHER_SPELLINGS.items() if usual == name and other in variables.values):
        if name not in variables.values:
            return other
        if set(re.findall(r"[^,\s]+", variables.values[name])) != set(re.findall(r"[^,\s]+", variables.values[other])):
            variables.refuse(other, f"is another spelling of {name}, and they disagree; keep one")
    return name


def _rule_names(text: str) -> tuple[Rule[Any], ...]:
    def plain(name: str) -> str:
        return re.sub(r"[-_ ]", "", name).lower()

    known = {plain(rule.name): rule for rule in POD_REAPER_RULES}
    for name in (names := split_list(text)):
        if plain(name) not in known:
            raise ValueError(f"{quote(name)} is not a rule; {suggest(name, (rule.name for rule in POD_REAPER_RULES))}")
    return tuple(known[plain(name)] for name in names)


def _scope(variables: Variables) -> Scope:
    labels = _filter(variables, "EXCLUDE_LABEL", "NotIn", check_value)
    labels += _filter(variables, "REQUIRE_LABEL", "In", check_value)
    annotations = _filter(variables, "REQUIRE_ANNOTATION", "In", str)
    return Scope(
        namespaces=Names(variables.read("NAMESPACE", lambda name: (check_dns_label(name),), ())),
        labels=Selector(match_expressions=labels) if labels else None,
        annotations=Selector(match_expressions=annotations) if annotations else None,
    )


def _filter(variables: Variables, prefix: str, operator: str, check: Callable[[str], str]) -> tuple[Requirement, ...]:
    key_name, values_name = f"{prefix}_KEY", f"{prefix}_VALUES"
    key = variables.read(key_name, check_key, "")
    values: tuple[str, ...] = variables.read(values_name, lambda text: tuple(map(check, split_list(text))), ())
    for name, partner in ((key_name, values_name), (values_name, key_name)):
        if name in variables.values and partner not in variables.values:
            variables.refuse(name, f"is set without {partner}; set both, or neither")
    return (Requirement(key, operator, values),) if key and values else ()


def parse_max_pods(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise ValueError(f"{quote(text)} is not a whole number; write one such as 10, or 0 for no cap")
    return max(0, int(text))


def _how_to_lift(code: str) -> str:
    if code == "fargate":
        return "add fargate=false to PROTECTIONS"
    if code in POD_REAPER_DEFAULTS:
        return f"annotate the pod with {EVICT_ANNOTATION}"
    return f"take {code} out of PROTECTIONS"


def _warnings(rules: tuple[ActiveRule, ...], *, are_named: bool) -> Iterator[str]:
    for active in rules:
        rule = active.rule
        yield from (f"{active.origin}: {problem}" for problem in rule_warnings(active, VARIABLES))
        if are_named and active.default is None and active.annotations:
            yield f"the rule {rule.name} has no {rule.variable}, so it applies only to pods with {rule.annotations[0]}"
    if not are_named and all(active.default is None for active in rules):
        yield "no rule has a value, so no pod is flagged unless its own annotations ask for it; set a rule's variable"


def read_env_file(path: str | Path) -> tuple[dict[str, str], list[str]]:
    """The variables, and a warning for each that is not ours. One that looks like a misspelling is an error."""
    values: dict[str, str] = {}
    problems, warnings = [], []
    for binding in parse_stream(StringIO(read_text(path))):
        text, name = binding.original.string, binding.key
        line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
        place = f"{source_name(path)}:{line}"
        if binding.error or (name and binding.value is None):
            problems.append(f"{place}: {quote(text.strip())} is not a setting; write NAME=value, and close any quote")
        elif name in values:
            problems.append(f"{place}: {name}: is set twice; keep one")
        elif name in KNOWN_VARIABLES:
            values[name] = binding.value or ""
        elif name and (meant := likely_meant(name)):
            problems.append(f"{place}: {name}: unknown variable; did you mean {meant}?")
        elif name:
            warnings.append(f"{place}: {name} is not one of the reaper's variables, and is ignored")
    if problems:
        raise BadInput(*problems)
    return values, warnings


def protections_block(text: str) -> dict[str, Any]:
    """`no-owner,local-storage,min-replicas=2`."""
    always = {check.code: check.always for check in PROTECTIONS} | {"fargate": False}
    block: dict[str, Any] = {}
    for code, value in _entries(text):
        if code not in always:
            raise ValueError(f"{quote(code)} is not a protection; {suggest(code, always)}")
        if not always[code]:
            block[camel_case(code)] = value
    return block


def guards_block(text: str) -> dict[str, Any]:
    """`workload,loop,caps.per-node=2`."""
    block: dict[str, dict[str, Any]] = {}
    for path, value in _entries(text):
        guard, dot, setting = path.partition(".")
        if guard == "windows":
            raise ValueError("time windows have their own variable; set TIME_WINDOWS")
        block.setdefault(camel_case(guard), {})[camel_case(setting) if dot else "enabled"] = value
    return block


def windows_block(text: str) -> dict[str, Any]:
    """`Mon-Fri 09:00-17:00; not 2026-12-24..2027-01-02; TZ=Europe/Berlin`."""
    block: dict[str, Any] = {}
    for entry in re.sub(r"\s*,\s*", ",", text).split(";"):
        words, window = entry.split(), {}
        side, words = ("deny", words[1:]) if words[:1] == ["not"] else ("allow", words)
        for word in words:
            if word.startswith("TZ="):
                if block.setdefault("timeZone", word[3:]) != word[3:]:
                    raise ValueError(f"{quote(text)} names two time zones; all windows share one")
                continue
            key = "hours" if ":" in word else "dates" if word[0].isdigit() else "days"
            if key in window:
                fix = "put ; between windows, and TZ= before a zone"
                raise ValueError(f"{quote(entry.strip())} gives {key} twice; {fix}")
            window[key] = word
        if window or side == "deny":
            block.setdefault(side, []).append(window)
    if not block.keys() & {"allow", "deny"}:
        raise ValueError(f"{quote(text)} has no window; write one such as Mon-Fri 09:00-17:00")
    return block


def _entries(text: str) -> list[tuple[str, str | bool]]:
    parts = [entry.partition("=") for entry in split_list(text)]
    entries = [(_dashed(name), value.strip() if equals else True) for name, equals, value in parts]
    if len(dict(entries)) < len(entries):
        raise ValueError(f"{quote(text)} names something twice; keep one")
    return entries


def _dashed(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name.strip()).lower().replace("daemon-set", "daemonset")


def _parse_block(schema: type[S], as_block: Callable[[str], dict[str, Any]], text: str) -> S:
    """Read a variable that is the one-line form of a ReaperPolicy's block."""
    try:
        return validate(schema, RawDocument("", as_block(text)))
    except BadInput as error:
        raise ValueError("; ".join(error.problems)) from None
