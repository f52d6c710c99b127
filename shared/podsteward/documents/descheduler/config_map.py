"""A DeschedulerPolicy that is still in its ConfigMap."""

import re
from dataclasses import replace

from podsteward.documents.descheduler.policy import DESCHEDULER_POLICY, KIND
from podsteward.documents.document import Document
from podsteward.documents.parsing import RawDocument, parse_documents
from podsteward.model.errors import BadInput
from podsteward.model.text import printable
from podsteward.rules.reaper.policy import Policy

CONFIG_MAP = "ConfigMap"
_KIND_LINE = re.compile(rf"""\bkind["']?\s*:\s*["']?{KIND}\b""")
_IMPORT_IT = "`podsteward import` reads them from the descheduler's CronJob, Deployment or Helm values"


def holds_policy(config_map: RawDocument) -> bool:
    return bool(_policy_texts(config_map))


def policies_in(config_map: RawDocument) -> list[tuple[str, RawDocument]]:
    """Each policy with its key. Its lines are counted from the start of that key."""
    return [
        (key, document)
        for key, text in _policy_texts(config_map).items()
        for document in parse_documents(text, f"{config_map.source}[{printable(key)}]")
        if document.data.get("kind") == KIND
    ]


def _policy_texts(config_map: RawDocument) -> dict[str, str]:
    entries = data.items() if isinstance(data := config_map.data.get("data"), dict) else ()
    return {key: text for key, text in entries if isinstance(text, str) and _KIND_LINE.search(text)}


def read_config_map(raw: RawDocument) -> Document[Policy]:
    found = policies_in(raw)
    if len(found) != 1:
        fix = "put each in a file of its own" if found else "give the descheduler's, or try `podsteward import -f FILE`"
        raise BadInput(raw.problem(["data"], f"holds {len(found) or 'no'} documents of kind {KIND}; {fix}"))
    document = DESCHEDULER_POLICY.read(found[0][1])
    policy = document.settings
    if {"schedule", "dryRun"} <= (document.data.get("podsteward") or {}).keys():
        return document
    runs = f"this policy runs {policy.schedule.text}, {'in a dry run' if policy.dry_run else 'live'}"
    warning = raw.problem(
        [], f"the descheduler's schedule and dry run are not in its ConfigMap, so {runs}; {_IMPORT_IT}"
    )
    return replace(document, settings=replace(policy, warnings=(warning, *policy.warnings)))
