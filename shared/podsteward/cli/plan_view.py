"""Shows a plan, as text or as one web page, and a pod's explanation. The page escapes every value with `_text`."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from podsteward.cli.output import VERDICTS, print_table, say
from podsteward.model.meta import Json
from podsteward.model.text import printable


def print_plan(report: Json) -> None:
    """`report` is `plan`'s JSON, or a reaper's reply."""
    several = len(report["policies"]) > 1
    if pods := report["pods"]:
        rows = [
            (pod["verdict"], f"{pod['namespace']}/{pod['name']}", *([pod["policy"]] if several else []), _why(pod))
            for pod in pods
        ]
        print_table(["VERDICT", "POD", *(["POLICY"] if several else []), "WHY"], rows)
        say(f"... and {report['podsOmitted']} more" if report.get("podsOmitted") else "")
    for policy in report["policies"]:
        mode = " (dry run)" if policy.get("dryRun") else ""
        say(f"policy {policy['name']}: {policy.get('summary', policy.get('status'))}{mode}")
        for alert in policy.get("alerts", ()):
            say(f"  alert: {alert}")
    for scheduler in report.get("schedulers", ()):
        say(f"scheduler {scheduler['name']}: {scheduler['summary']}")
        for line in scheduler.get("sizing", ()):
            say(f"  {line}")


def _why(pod: Json) -> list[str]:
    return [f"{reason['code']}: {reason['message']}" for reason in pod["reasons"]]


def print_explanation(explanation: Json) -> None:
    say(f"{explanation['namespace']}/{explanation['name']} at {explanation['now']}")
    if explanation.get("dryRun"):
        say("The stack is in a dry run, and removes nothing.")
    if not explanation["policies"]:
        say("There is no policy.")
    for entry in explanation["policies"]:
        say()
        say(f"policy {entry['policy']}: {entry['verdict']}{' (dry run)' if entry.get('dryRun') else ''}")
        if "rules" in entry:
            print_table(["", "", "", ""], _rows(entry), indent=2)
        else:
            say(f"  {entry['summary']}")


def _rows(entry: Json) -> list[tuple[str, str, str, str]]:
    rows = [("scope", "", "", line) for line in entry["scope"]]
    for title, key in (("rule", "rules"), ("protection", "protections"), ("guard", "guards")):
        quiet: dict[tuple[str, str], list[str]] = {}  # checks with the same thing to say share a row
        for line in entry[key]:
            if line["result"] not in ("passes", "off"):
                rows.append((title, line["code"], line["result"], line["message"]))
            else:
                quiet.setdefault((line["result"], line["message"]), []).append(line["code"])
        if key == "rules":
            rows += _expression_rows(entry.get("expressions", ()))
        for (result, note), codes in sorted(quiet.items(), reverse=True):
            rows.append((title, "", result, ", ".join(codes) + (f" ({note})" if note else "")))
    if refusal := entry.get("refusal"):
        rows.append(("refused", "", "", f"at {refusal['at']}: {refusal['message']}"))
    if entry["verdict"] == "spared":
        due = f"{entry['due']}, if the pod stays as it is" if entry["due"] else "not by time alone"
        rows.append(("due", "", "", due))
    return [*rows, ("schedule", "", "", entry["schedule"])]


def _expression_rows(expressions: Iterable[Json]) -> Iterator[tuple[str, str, str, str]]:
    for one in expressions:
        yield "expression", one["key"], one["result"], one["expression"]
        yield from (("", "", "", f"  {line}") for line in [*filter(None, [one.get("error")]), *one["values"]])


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
