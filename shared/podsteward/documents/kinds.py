"""The registry of document kinds, and loading documents of any kind.

To add a kind, give it a module or a package beside this module, with a `DocumentKind`, and list that in `KINDS`.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os.path import normpath
from pathlib import Path
from typing import Any

from pydantic.json_schema import PydanticJsonSchemaWarning

from podsteward.documents.channel import CHANNEL
from podsteward.documents.descheduler.config_map import CONFIG_MAP, holds_policy, read_config_map
from podsteward.documents.descheduler.policy import DESCHEDULER_POLICY
from podsteward.documents.document import Document, DocumentKind
from podsteward.documents.files import files_in, read_text, source_name
from podsteward.documents.parsing import RawDocument, parse_documents
from podsteward.documents.policy_test import POLICY_TEST, is_named_as_test
from podsteward.documents.reaper.policy import REAPER_POLICY
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.policy import Policy

KINDS: Mapping[str, DocumentKind[Any]] = {
    kind.name: kind for kind in (REAPER_POLICY, DESCHEDULER_POLICY, SCHEDULER, CHANNEL, POLICY_TEST)
}
# What people install the descheduler and pod-reaper with, and the keys that only the descheduler's chart has.
_INSTALLED_AS = ("HelmRelease", "Application", "CronJob", "Deployment", "List")
CHART_KEYS = frozenset({"deschedulerPolicy", "deschedulerPolicyAPIVersion", "deschedulingInterval", "cmdOptions"})
IMPORT_IT = "`podsteward import -f FILE` turns the descheduler's or pod-reaper's files into policies"


def load_document(raw: RawDocument) -> Document[Any]:
    return read_config_map(raw) if raw.data.get("kind") == CONFIG_MAP else _kind_of(raw).read(raw)


def _kind_of(raw: RawDocument) -> DocumentKind[Any]:
    if "kind" not in raw.data:
        for kind in KINDS.values():
            if kind.matches_without_kind(raw.data):
                return kind
    name = raw.data.get("kind")
    if isinstance(name, str) and name in KINDS:
        return KINDS[name]
    if any(isinstance(values, dict) and CHART_KEYS & values.keys() for values in (raw.data, *raw.data.values())):
        raise BadInput(raw.problem([], f"these are values of the descheduler's chart; {IMPORT_IT}"))
    if name is None:
        fix = f"add kind: ReaperPolicy, or a game if this is a scheduler. For a chart's values, {IMPORT_IT}"
        raise BadInput(raw.problem(["kind"], f"is missing; {fix}"))
    is_foreign = not str(raw.data.get("apiVersion", "podsteward/")).startswith(("podsteward/", "descheduler/"))
    fix = IMPORT_IT if name in _INSTALLED_AS or is_foreign else suggest(str(name), [*KINDS, CONFIG_MAP])
    raise BadInput(raw.problem(["kind"], f"{quote(str(name))} is not known; {fix}"))


def load_policy(raw: RawDocument) -> Policy:
    settings = load_document(raw).settings
    if not isinstance(settings, Policy):
        raise BadInput(raw.problem([], "is not a policy, and a policy is needed here"))
    return settings


def json_schema(kind: str) -> dict[str, Any]:
    with warnings.catch_warnings():  # defaults that are Python objects are left out, with a warning each
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        schema = KINDS[kind].schema.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": kind}


def load_files(paths: Iterable[str], *, recursive: bool = False, with_tests: bool = False) -> list[Document[Any]]:
    """Every document of these files and folders, or BadInput with the problems of all of them.

    Tests lie beside their policies, and are passed over unless they are asked for. So are the tests' snapshots.
    """
    documents: dict[str, Document[Any]] = {}
    found, problems = _parse_files(paths, recursive)
    wanted = [raw for raw in found if with_tests or not _is_test(raw)]
    if found and not wanted:
        problems.append(f"{found[0].source}: holds only tests; run them with `podsteward test`")
    for raw in wanted:
        with _noting(problems):
            document = load_document(raw)
            if (first := documents.setdefault(document.title, document)) is not document:
                why = f"{document.title} is also in {first.raw.source}; rename one"
                problems.append(document.raw.problem(document.kind.name_key, why))
    if problems:
        raise BadInput(*problems)
    return list(documents.values())


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        problems.extend(error.problems)


def _parse_files(paths: Iterable[str], recursive: bool) -> tuple[list[RawDocument], list[str]]:
    """The documents and the problems of all files but those that a test among them names as its snapshot."""
    files, problems = dict[str, str](), list[str]()  # by full path, so that a file that is named twice is read once
    for path in paths:
        with _noting(problems):
            files |= {_full_path(file): file for file in files_in(path, recursive=recursive)}
    documents, unreadable = dict[str, list[RawDocument]](), defaultdict[str, list[str]](list)
    for key, file in files.items():
        with _noting(unreadable[key]):
            documents[key] = _parse_file(file)
    tests = (raw for own in documents.values() for raw in own if raw.data.get("kind") == POLICY_TEST.name)
    snapshots = {_full_path(Path(raw.source).parent / str(raw.data.get("snapshot", ""))) for raw in tests}
    kept = [key for key in files if key not in snapshots or any(map(_is_ours, documents.get(key, ())))]
    problems += (problem for key in kept for problem in unreadable[key])
    return [raw for key in kept for raw in documents.get(key, ())], problems


def _full_path(path: str | Path) -> str:
    return normpath(Path(path).absolute())


def _is_ours(raw: RawDocument) -> bool:
    is_kind = (raw.data.get("kind") == kind.name or kind.matches_without_kind(raw.data) for kind in KINDS.values())
    return any(is_kind) or holds_policy(raw)


def _is_test(raw: RawDocument) -> bool:
    """The file's name alone does not tell, since web.test.yaml may be the policy for a test cluster."""
    return raw.data.get("kind") == POLICY_TEST.name or (is_named_as_test(raw.source) and "expect" in raw.data)


def _parse_file(path: str) -> list[RawDocument]:
    if documents := parse_documents(read_text(path), source_name(path)):
        return documents
    raise BadInput(f"{source_name(path)}: holds no document; write one, or leave the file out")
