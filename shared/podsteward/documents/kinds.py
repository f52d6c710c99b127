"""Telling the kinds of document apart, and loading each."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import pydantic
from pydantic.json_schema import PydanticJsonSchemaWarning

from podsteward.documents.descheduler.policy import DeschedulerPolicyDocument, load_descheduler_policy, unwrap
from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import RawDocument, parse_documents
from podsteward.documents.reaper.policy import ReaperPolicyDocument, load_reaper_policy
from podsteward.documents.scheduler.load import is_scheduler, load_scheduler
from podsteward.documents.scheduler.schema import SchedulerDocument
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.rooms.scheduler import Scheduler

SCHEDULER = "Scheduler"
SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class DocumentKind:
    schema: type[pydantic.BaseModel]
    load: Callable[[RawDocument], Policy | Scheduler]


KINDS: Mapping[str, DocumentKind] = {
    "ReaperPolicy": DocumentKind(ReaperPolicyDocument, load_reaper_policy),
    "DeschedulerPolicy": DocumentKind(DeschedulerPolicyDocument, load_descheduler_policy),
    SCHEDULER: DocumentKind(SchedulerDocument, load_scheduler),
}


@dataclass(frozen=True)
class Document:
    kind: str
    raw: RawDocument
    settings: Policy | Scheduler

    @property
    def title(self) -> str:
        """`policy/NAME` or `scheduler/NAME`. Policies of all kinds share one set of names."""
        return f"{'scheduler' if self.kind == SCHEDULER else 'policy'}/{self.settings.name}"


def load_document(raw: RawDocument) -> Document:
    raw = unwrap(raw)
    kind = SCHEDULER if is_scheduler(raw.data) else raw.data.get("kind")
    if kind is None:
        raise BadInput(raw.problem(["kind"], "is missing; add kind: ReaperPolicy, or a game if this is a scheduler"))
    if not isinstance(kind, str) or kind not in KINDS:
        fix = suggest(str(kind), [*KINDS, "ConfigMap"])
        raise BadInput(raw.problem(["kind"], f"{quote(str(kind))} is not known; {fix}"))
    settings = KINDS[kind].load(raw)
    if isinstance(settings, Policy):
        settings = replace(settings, fingerprint=sha256(json.dumps(raw.data, sort_keys=True).encode()).hexdigest()[:16])
    return Document(kind, raw, settings)


def load_policy(raw: RawDocument) -> Policy:
    settings = load_document(raw).settings
    if not isinstance(settings, Policy):
        raise BadInput(raw.problem([], "is a scheduler, where a policy is needed"))
    return settings


def json_schema(kind: str) -> dict[str, Any]:
    with warnings.catch_warnings():  # defaults that are Python objects are left out, with a warning each
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        schema = KINDS[kind].schema.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": kind}


def load_files(paths: Iterable[str]) -> list[Document]:
    """Every document of these files and folders, or BadInput with the problems of all of them."""
    documents: dict[str, Document] = {}
    problems: list[str] = []

    def noting(step: Callable[[Any], list[Any]], argument: Any) -> list[Any]:
        try:
            return step(argument)
        except BadInput as error:
            problems.extend(error.problems)
            return []

    for raw in (raw for path in paths for file in noting(_files_in, path) for raw in noting(_parse_file, file)):
        for document in noting(lambda raw: [load_document(raw)], raw):
            if (first := documents.setdefault(document.title, document)) is not document:
                key = ["podsteward", "name"] if document.kind == "DeschedulerPolicy" else ["name"]
                problems.append(
                    document.raw.problem(key, f"{document.title} is also in {first.raw.source}; rename one")
                )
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
