"""The values of the descheduler's Helm chart: in files of their own, a Flux HelmRelease or an Argo CD Application."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from podsteward.documents.importers.installation import Installation, parse_boolean
from podsteward.documents.importers.manifests import config_maps, find, name_of, namespace_of, part, parts, text_at
from podsteward.documents.kinds import CHART_KEYS
from podsteward.documents.parsing import MANIFESTS, RawDocument, parse_documents
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import quote

CHART = "descheduler"
RENDER_IT = "to import what really runs, use `helm get manifest RELEASE | podsteward import -f -`"
_RUN_KEYS = frozenset({"schedule", "timeZone", "suspend", "replicas", "command"})  # other charts have these too
_KEYS_READ = CHART_KEYS | _RUN_KEYS | {"kind", "enabled"}


@dataclass
class Release:
    """The chart, installed once. Later values take the place of earlier ones, as in Helm."""

    installation: Installation
    layers: list[RawDocument] = field(default_factory=list)
    version: str = ""
    missing: list[RawDocument] = field(default_factory=list)  # references to values that the input lacks

    @property
    def values(self) -> Json:
        return reduce(merged, (_own_values(layer).data for layer in self.layers), {})

    def holder(self, key: str) -> RawDocument:
        """All the values, placed in the last file that sets this key."""
        holders = [own for layer in self.layers if key in (own := _own_values(layer)).data]
        return (holders[-1] if holders else self.installation.raw).part((), self.values)

    def add_text(self, text: str, source: str) -> None:
        self.layers += parse_documents(text, source, MANIFESTS)

    def set(self, raw: RawDocument, name: str, value: str | None) -> None:
        """Helm's --set. `value` is None if it is held elsewhere."""
        keys = [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", name)]
        if not _KEYS_READ & {key.partition("[")[0] for key in keys[: 2 if keys[0] == CHART else 1]}:
            return
        if value is None or "[" in name or value.startswith("{"):
            why = "its value is held elsewhere" if value is None else "a list cannot be set from here"
            self.installation.make_dry_run(raw, [], f"{name} is not kept: {why}", RENDER_IT)
            return
        typed: Any = {"true": True, "false": False, "null": None}.get(value.lower(), value)
        typed = int(value) if re.fullmatch("0|[1-9][0-9]{0,17}", value) else typed
        self.layers.append(raw.part((), reduce(lambda inner, key: {key: inner}, reversed(keys), typed)))


def merged(base: Any, change: Any) -> Any:
    """Helm merges maps, and replaces everything else."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: merged(base.get(key), value) for key, value in change.items()}


def releases_in(objects: Sequence[RawDocument], *, is_only_tool: bool) -> list[Release]:
    """Without `is_only_tool`, values that any chart could have are not enough to be taken for the descheduler's."""
    releases = [release for raw in objects for release in _releases_of(raw, objects)]
    files = list(filter(_may_be_values, objects))
    lacking = [release for release in releases if release.missing]
    if len(lacking) == 1 and len(lacking[0].missing) <= len(files):
        (release,), names = lacking, ", ".join(raw.source for raw in files)
        release.installation.warn(release.missing[0], [], f"these values are taken from {names}")
        release.missing = []
        _add_files(release, files)
    elif any(map(_is_of_chart, files)) or (files and is_only_tool and not releases):
        releases.append(Release(Installation(files[0], CHART)))
        _add_files(releases[-1], files)
    for release in releases:
        for reference in release.missing:
            fix = f"add their file with another -f, or, {RENDER_IT}"
            release.installation.make_dry_run(reference, [], "some values are held elsewhere", fix)
    return releases


def _add_files(release: Release, files: list[RawDocument]) -> None:
    release.layers[:0] = files
    if len(files) > 1:
        why = f"is merged with {', '.join(raw.source for raw in files[1:])}, as Helm merges values"
        policies = [raw for raw in files if find(_own_values(raw).data, "deschedulerPolicy", "profiles")]
        fix = "if they are for different releases, import each alone"
        if len(policies) > 1 or len({Path(raw.source).parent for raw in files}) > 1:
            release.installation.make_dry_run(files[0], [], f"{why}. They may not belong together", fix)
        else:
            release.installation.warn(files[0], [], f"{why}; {fix}")


def _own_values(raw: RawDocument) -> RawDocument:
    """A chart that depends on the descheduler's has its values under that name, or an alias."""
    if CHART_KEYS & raw.data.keys():
        return raw
    nested = (
        key for key, own in raw.data.items() if isinstance(own, dict) and (key == CHART or CHART_KEYS & own.keys())
    )
    return part(raw, key) if (key := next(nested, None)) else raw


def _is_of_chart(raw: RawDocument) -> bool:
    return bool(CHART_KEYS & (own := _own_values(raw)).data.keys()) or own is not raw


def _may_be_values(raw: RawDocument) -> bool:
    if raw.data.keys() & {"apiVersion", "metadata", "spec"} or raw.data.get("kind") not in (
        None,
        "CronJob",
        "Deployment",
    ):
        return bool(CHART_KEYS & raw.data.keys())
    return _is_of_chart(raw) or bool(raw.data.keys() & (_RUN_KEYS | {"kind"}))


def _releases_of(raw: RawDocument, objects: Sequence[RawDocument]) -> Iterator[Release]:
    spec = part(raw, "spec")
    if raw.data.get("kind") == "HelmRelease":
        yield from _from_flux(raw, spec, objects)
    elif raw.data.get("kind") == "Application":
        for source in parts(spec, "sources") or [part(spec, "source")]:
            yield from _from_argo(raw, source)


def _from_flux(raw: RawDocument, spec: RawDocument, objects: Sequence[RawDocument]) -> Iterator[Release]:
    chart, values = part(spec, "chart", "spec"), part(spec, "values")
    named = text_at(chart.data, "chart") or text_at(spec.data, "chartRef", "name") or name_of(raw)
    if CHART not in named and not _is_of_chart(values):
        return
    namespace = text_at(spec.data, "targetNamespace") or namespace_of(raw)
    installation = Installation(spec, text_at(spec.data, "releaseName") or name_of(raw) or CHART, namespace)
    release, targeted = Release(installation, version=text_at(chart.data, "version")), []
    release.missing += _files_named(chart, "valuesFiles")
    for reference in parts(spec, "valuesFrom"):
        name, key = text_at(reference.data, "name"), text_at(reference.data, "valuesKey") or "values.yaml"
        found = config_maps(objects, name, namespace_of(raw)) if reference.data.get("kind") == "ConfigMap" else []
        text = text_at(found[0].data, "data", key) if len(found) == 1 else ""
        if target := text_at(reference.data, "targetPath"):
            targeted.append((reference, target, text or None))
        elif text:
            release.add_text(text, f"{found[0].source}[{key}]")
        else:
            release.missing.append(reference)
    release.layers.append(_values_at(spec, "values"))
    for setting in targeted:
        release.set(*setting)
    if spec.data.get("postRenderers"):
        installation.make_dry_run(spec, ["postRenderers"], "these patches are not applied here", RENDER_IT)
    if installation.parse(spec, ["suspend"], spec.data.get("suspend"), parse_boolean):
        installation.make_dry_run(spec, ["suspend"], "Flux does not apply these values now", RENDER_IT)
    yield release


def _from_argo(raw: RawDocument, source: RawDocument) -> Iterator[Release]:
    helm, chart = part(source, "helm"), text_at(source.data, "chart")
    text, values = text_at(helm.data, "values"), part(helm, "valuesObject")
    named = chart or text_at(source.data, "path") or text_at(source.data, "repoURL") * bool(helm.data)
    if CHART not in named and not _is_of_chart(values) and not any(key in text for key in CHART_KEYS):
        return
    namespace = text_at(raw.data, "spec", "destination", "namespace") or namespace_of(raw)
    installation = Installation(source, text_at(helm.data, "releaseName") or name_of(raw) or CHART, namespace)
    release = Release(installation, version=text_at(source.data, "targetRevision") if chart else "")
    if not chart and text_at(source.data, "path").strip("./"):  # a chart in Git has its own values.yaml
        release.missing.append(source.part(("path",), {}))
    release.missing += _files_named(helm, "valueFiles")
    if text and not values.data:
        release.add_text(text, f"{raw.source}[values]")
    elif not text:
        release.layers.append(_values_at(helm, "values"))
    else:
        installation.make_dry_run(
            helm, ["values"], "is left out, since valuesObject takes its place", "keep one of them"
        )
    release.layers.append(_values_at(helm, "valuesObject"))
    for key in ("parameters", "fileParameters"):
        for parameter in parts(helm, key):
            value = parameter.data.get("value", "")
            written = str(value).lower() if isinstance(value, bool) else text_at(parameter.data, "value")
            release.set(parameter, text_at(parameter.data, "name"), written if key == "parameters" else None)
    yield release


def _values_at(raw: RawDocument, key: str) -> RawDocument:
    if (values := raw.data.get(key)) and not isinstance(values, dict):
        raise BadInput(raw.problem([key], f"must be made of `key: value` lines, not {quote(str(values))}"))
    return part(raw, key)


def _files_named(raw: RawDocument, key: str) -> list[RawDocument]:
    files = raw.data.get(key) or []
    return [raw.part((key, index), {}) for index in range(len(files) if isinstance(files, list) else 1)]
