"""Finding every descheduler and pod-reaper in some files, and giving each a policy with a name of its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from unicodedata import normalize

from podsteward.documents.descheduler.policy import KIND
from podsteward.documents.files import decode_text, files_in, read_bytes, source_name
from podsteward.documents.importers import descheduler, pod_reaper
from podsteward.documents.importers.chart import RENDER_IT, Release, ValuesFiles, is_of_chart, release_of
from podsteward.documents.importers.gitops import patches_of, releases_in
from podsteward.documents.importers.installation import Installation
from podsteward.documents.importers.manifests import Workload, name_of, objects_in, share_namespace, workloads_in
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import MANIFESTS, RawDocument, document_from, parse_documents
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.selectors import MAX_NAME_LENGTH
from podsteward.model.text import quote
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY

_NOTHING_FOUND = (
    "holds no descheduler, and no container sets any of pod-reaper's variables; "
    "give the descheduler's Helm values, HelmRelease or Application, or either tool's manifests. "
    f"With any other chart, {RENDER_IT}"
)


@dataclass(frozen=True)
class Imported:
    documents: list[Json]
    warnings: list[str]


def import_files(paths: Sequence[str], *, recursive: bool = False) -> Imported:
    files = dict.fromkeys(file for path in paths for file in files_in(path, recursive=recursive))
    objects = list(objects_in(raw for file in files for raw in _parse(file)))
    workloads = list(workloads_in(objects))
    found = [
        *descheduler.from_manifests(objects, workloads),
        *pod_reaper.from_workloads(objects, workloads, pod_reaper.is_named_reaper),
    ]
    is_only_tool, are_in_order = not (workloads or found), list(files) == list(paths)
    found += map(descheduler.from_release, _releases(objects, is_only_tool=is_only_tool, are_in_order=are_in_order))
    warnings = list(_passed_over(workloads)) if found else []
    # With no other tool in the input, a container that only looks like pod-reaper is what the user means.
    if not (found := found or list(pod_reaper.from_workloads(objects, workloads, pod_reaper.may_be_reaper))):
        raise BadInput(f"{', '.join(map(source_name, paths))}: {_NOTHING_FOUND}")
    for one in found:
        if patch := next(patches_of(one, objects), None):
            fix = "import what `kubectl kustomize` or `helm get manifest` prints"
            one.make_dry_run(patch, [], f"this may change {one.name}, and is not applied here", fix)
    documents = [_document(one, name) for one, name in zip(found, _names(found), strict=True)]
    return Imported(documents, [*dict.fromkeys(warning for one in found for warning in one.warnings), *warnings])


def _releases(objects: Sequence[RawDocument], *, is_only_tool: bool, are_in_order: bool) -> list[Release]:
    """Values that any chart could have are taken for the descheduler's only if the input has nothing else."""
    files = ValuesFiles(objects)
    releases = list(releases_in(objects, files))
    if any(map(is_of_chart, files.left)) or (files.left and is_only_tool and not releases):
        alone = release_of(files.left, are_in_order=are_in_order)
        if releases:
            why = "no release in the input is known to use these values, and one may add to them"
            alone.installation.make_dry_run(files.left[0], [], why, "if they stand alone, import them alone")
        releases.append(alone)
    return releases


def _parse(path: str) -> list[RawDocument]:
    data = read_bytes(path, MANIFESTS.document_bytes, "give only the tool's objects")
    return parse_documents(decode_text(data, source_name(path)), source_name(path), MANIFESTS)


def _passed_over(workloads: Sequence[Workload]) -> Iterator[str]:
    for workload in workloads:
        for container in () if workload.is_owned else workload.pod.containers:
            if pod_reaper.sets_a_variable(container) and not pod_reaper.is_named_reaper(workload, container):
                why = f"{name_of(workload.raw)} has a variable of pod-reaper's, but not its name, and is left out"
                yield workload.container_at(container).problem([], f"{why}; if it is one, import it alone")


def _names(found: Sequence[Installation]) -> list[str]:
    """A tool's name. If several have it, their namespaces come before it."""
    names: list[str] = []
    for one in found:
        others = [other for other in found if other is not one and _as_name(other.name) == _as_name(one.name)]
        base = _as_name(f"{one.namespace}-{one.name}" if others else one.name)
        numbered = (base if n == 1 else _as_name(base, f"-{n}") for n in count(1))
        names.append(next(name for name in numbered if name not in (*names, ENVIRONMENT_POLICY)))
        if any(share_namespace(one.namespace, other.namespace) for other in others):
            why = f"{one.name} is in the input more than once, and one may be a patch of another"
            one.make_dry_run(one.raw, [], why, "render them first, or import each alone")
        elif others:
            one.warn(one.raw, [], f"another namespace has a {one.name} too, so this policy is named {names[-1]}")
        elif names[-1] != one.name:
            one.warn(one.raw, [], f"a policy cannot be named {quote(one.name)}, so this one is {names[-1]}")
    return names


def _as_name(text: str, suffix: str = "") -> str:
    plain = normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub("[^-a-z0-9]+", "-", plain.lower()).strip("-") or "imported"
    return name[: MAX_NAME_LENGTH - len(suffix)].rstrip("-") + suffix


def _document(installation: Installation, name: str) -> Json:
    data = installation.document
    settings: Json = {"name": name, "schedule": installation.schedule, "dryRun": installation.dry_run}
    if data["kind"] == KIND:
        extras = _starting_with(settings, data.get("podsteward") or {})
        document = _starting_with({"apiVersion": data["apiVersion"], "kind": KIND, "podsteward": extras}, data)
    else:
        document = _starting_with({"kind": data["kind"]} | {key: one for key, one in settings.items() if one}, data)
    load_document(document_from(document, installation.raw.source))  # it must keep the limits of a file, too
    return document


def _starting_with(first: Json, data: Json) -> Json:
    return first | {key: value for key, value in data.items() if key not in first}
