"""The registry of document kinds, and loading documents of any kind.

To add a kind, give it a module or a package beside this module, with a `DocumentKind`, and list that in `KINDS`.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic.json_schema import PydanticJsonSchemaWarning

from podsteward.documents.channel import CHANNEL
from podsteward.documents.descheduler.policy import DESCHEDULER_POLICY, unwrap
from podsteward.documents.document import Document, DocumentKind
from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import RawDocument, parse_documents
from podsteward.documents.policy_test import POLICY_TEST
from podsteward.documents.reaper.policy import REAPER_POLICY
from podsteward.documents.scheduler.load import SCHEDULER
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.policy import Policy

SUFFIXES = (".yaml", ".yml", ".json")
KINDS: Mapping[str, DocumentKind[Any]] = {
    kind.name: kind for kind in (REAPER_POLICY, DESCHEDULER_POLICY, SCHEDULER, CHANNEL, POLICY_TEST)
}


def load_document(raw: RawDocument) -> Document[Any]:
    raw = unwrap(raw)
    return _kind_of(raw).read(raw)


def _kind_of(raw: RawDocument) -> DocumentKind[Any]:
    if "kind" not in raw.data:
        for kind in KINDS.values():
            if kind.matches_without_kind(raw.data):
                return kind
    name = raw.data.get("kind")
    if name is None:
        raise BadInput(raw.problem(["kind"], "is missing; add kind: ReaperPolicy, or a game if this is a scheduler"))
    if not isinstance(name, str) or name not in KINDS:
        fix = suggest(str(name), [*KINDS, "ConfigMap"])
        raise BadInput(raw.problem(["kind"], f"{quote(str(name))} is not known; {fix}"))
    return KINDS[name]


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


def load_files(paths: Iterable[str], *, with_tests: bool = False) -> list[Document[Any]]:
    """Every document of these files and folders, or BadInput with the problems of all of them.

    Tests lie beside their policies, and are passed over unless they are asked for.
    """
    documents: dict[str, Document[Any]] = {}
    problems: list[str] = []

    def attempt(step: Callable[[Any], list[Any]], argument: Any) -> list[Any]:
        try:
            return step(argument)
        except BadInput as error:
            problems.extend(error.problems)
            return []

    found = [raw for path in paths for file in attempt(_files_in, path) for raw in attempt(_parse_file, file)]
    wanted = [raw for raw in found if with_tests or raw.data.get("kind") != POLICY_TEST.name]
    if found and not wanted:
        problems.append(f"{found[0].source}: holds only tests; run them with `podsteward test`")
    for raw in wanted:
        for document in attempt(lambda raw: [load_document(raw)], raw):
            if (first := documents.setdefault(document.title, document)) is not document:
                why = f"{document.title} is also in {first.raw.source}; rename one"
                problems.append(document.raw.problem(document.kind.name_key, why))
    if problems:
        raise BadInput(*problems)
    return list(documents.values())


def _files_in(path: str) -> list[str]:
    if not Path(path).is_dir():
        return [path]
    if files := sorted(str(file) for file in Path(path).iterdir() if file.suffix.lower() in SUFFIXES):
        return files
    raise BadInput(f"{path}: holds no {', '.join(SUFFIXES)} file; check the path")


def _parse_file(path: str) -> list[RawDocument]:
    if documents := parse_documents(read_text(path), source_name(path)):
        return documents
    raise BadInput(f"{source_name(path)}: holds no document; write one, or leave the file out")
