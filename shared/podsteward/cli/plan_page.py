"""A plan as one self-contained web page. Every value from the cluster passes through `_text`."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from podsteward.cli.output import VERDICTS
from podsteward.model.meta import Json
from podsteward.model.text import printable


def render_page(report: Json) -> str:
    style, script, page = (
        files(__package__).joinpath(f"page/plan.{suffix}").read_text() for suffix in ("css", "js", "html")
    )
    pods, policies = report["pods"], report["policies"]
    found = Counter(pod["verdict"] for pod in pods)
    totals = {verdict: found[verdict] for verdict in VERDICTS}
    totals["spared"] = sum(policy["counts"]["spared"] for policy in policies)
    listed = [verdict for verdict in VERDICTS if found[verdict] or verdict != "spared"]
    by_reason = ((code, pod["verdict"]) for pod in pods for code in {reason["code"] for reason in pod["reasons"]})
    sources = [_source("Policy", policy, policy["alerts"]) for policy in policies]
    sources += [_source("Scheduler", scheduler, scheduler["trouble"]) for scheduler in report["schedulers"]]
    filled = Template(page).substitute(
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        now=_text(report["now"]),
        totals="".join(f'<li class="{name}"><b>{number}</b> {name}</li>' for name, number in totals.items()),
        sources="".join(sources),
        by_namespace=_counts_by("namespace", ((pod["namespace"], pod["verdict"]) for pod in pods), listed),
        by_reason=_counts_by("reason", by_reason, listed),
        verdict_options="".join(f"<option>{verdict}</option>" for verdict in listed),
        pods="\n".join(map(_pod, pods)),
    )
    return filled.encode("ascii", "xmlcharrefreplace").decode()  # survives any shell's redirection


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _hash(source: str) -> str:
    return b64encode(sha256(source.encode()).digest()).decode()


def _source(kind: str, source: Json, alerts: Iterable[str]) -> str:
    notes = [f'<p class="alert">{_text(alert)}</p>' for alert in alerts]
    notes += [f'<p class="warning">Warning: {_text(warning)}</p>' for warning in source["warnings"]]
    return f"<li>{kind} <b>{_text(source['name'])}</b>: {_text(source['summary'])}{''.join(notes)}</li>"


def _counts_by(field: str, pairs: Iterable[tuple[str, str]], verdicts: list[str]) -> str:
    groups: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, verdict in pairs:
        groups[name][verdict] += 1
    rows = (
        f'<tr><th><button data-filter="{field}">{_text(name)}</button></th>'
        + "".join(f"<td>{groups[name][verdict] or ''}</td>" for verdict in verdicts)
        + "</tr>"
        for name in sorted(groups, key=lambda name: (-groups[name]["remove"], -groups[name].total(), name))
    )
    head = "".join(f"<th>{title}</th>" for title in (field, *verdicts))
    return f'<table id="by-{field}" class="counts"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'


def _pod(pod: Json) -> str:
    verdict, namespace = _text(pod["verdict"]), _text(pod["namespace"])
    codes = _text(" ".join(reason["code"] for reason in pod["reasons"]))
    reasons = "".join(f"<li><code>{_text(r['code'])}</code> {_text(r['message'])}</li> " for r in pod["reasons"])
    return (
        f'<tr data-verdict="{verdict}" data-namespace="{namespace}" data-reason="{codes}">'
        f'<td><span class="{verdict}">{verdict}</span></td> <td>{namespace}/{_text(pod["name"])}</td> '
        f"<td>{_text(pod['policy'])}</td> <td><ul>{reasons}</ul></td></tr>"
    )
