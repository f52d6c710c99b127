"""Prints a plan, or one pod's explanation, as text."""

from podsteward.cli.output import print_table, say
from podsteward.model.meta import Json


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
        say(f"policy {policy['name']}: {policy.get('summary', policy.get('status'))}")
        for alert in policy.get("alerts", ()):
            say(f"  alert: {alert}")
    for scheduler in report.get("schedulers", ()):
        say(f"scheduler {scheduler['name']}: {scheduler['summary']}")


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
        for (result, note), codes in sorted(quiet.items(), reverse=True):
            rows.append((title, "", result, ", ".join(codes) + (f" ({note})" if note else "")))
    if entry["verdict"] == "spared":
        rows.append(
            ("due", "", "", f"{entry['due']}, if the pod stays as it is" if entry["due"] else "not by time alone")
        )
    return [*rows, ("schedule", "", "", entry["schedule"])]
