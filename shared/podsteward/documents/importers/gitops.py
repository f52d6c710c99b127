"""The descheduler's chart as Flux and Argo CD install it, and what Kustomize may change on the way."""

from collections.abc import Iterator, Sequence

from podsteward.documents.importers.chart import CHART, RENDER_IT, Release, ValuesFiles, is_of_chart
from podsteward.documents.importers.installation import Installation, parse_boolean
from podsteward.documents.importers.manifests import (
    checked_part,
    config_maps,
    name_of,
    namespace_of,
    part,
    parts,
    share_namespace,
    text_at,
)
from podsteward.documents.kinds import CHART_KEYS
from podsteward.documents.parsing import RawDocument

_KUSTOMIZE_CHANGES = (
    *("patches", "patchesStrategicMerge", "patchesJson6902", "replicas", "replacements"),
    *("components", "transformers", "helmCharts"),
)


def releases_in(objects: Sequence[RawDocument], files: ValuesFiles) -> Iterator[Release]:
    for raw in objects:
        kind = raw.data.get("kind")
        if kind == "HelmRelease":
            yield from _from_flux(raw, objects, files)
        elif kind in ("Application", "ApplicationSet"):
            spec = part(raw, "spec") if kind == "Application" else part(raw, "spec", "template", "spec")
            for source in parts(spec, "sources") or [part(spec, "source")]:
                yield from _from_argo(raw, spec, source, files)


def _from_flux(raw: RawDocument, objects: Sequence[RawDocument], files: ValuesFiles) -> Iterator[Release]:
    spec, chart = part(raw, "spec"), part(raw, "spec", "chart", "spec")
    named = text_at(chart.data, "chart") or text_at(spec.data, "chartRef", "name") or name_of(raw)
    if CHART not in named and not is_of_chart(part(spec, "values")):
        return
    namespace = text_at(spec.data, "targetNamespace") or namespace_of(raw)
    installation = Installation(spec, text_at(spec.data, "releaseName") or name_of(raw) or CHART, namespace)
    release = Release(installation, version=text_at(chart.data, "version") or _version_of_reference(spec, objects))
    release.is_from_oci = text_at(spec.data, "chartRef", "kind") == "OCIRepository"
    _add_named_files(release, chart, "valuesFiles", files)
    targeted = []
    for reference in parts(spec, "valuesFrom"):
        name, key = text_at(reference.data, "name"), text_at(reference.data, "valuesKey") or "values.yaml"
        is_config_map = reference.data.get("kind") == "ConfigMap"
        found = config_maps(objects, name, namespace_of(raw)) if is_config_map else []
        text = text_at(found[0].data, "data", key) if len(found) == 1 else ""
        if target := text_at(reference.data, "targetPath"):
            targeted.append((reference, target, text or None))
        elif text:
            release.add_text(text, f"{found[0].source}[{key}]")
        else:
            release.add_file(reference, files.take_only() if is_config_map else None)
    release.layers.append(checked_part(spec, "values"))
    for setting in targeted:  # these win even over `values`
        release.set(*setting)
    if spec.data.get("postRenderers"):
        installation.make_dry_run(spec, ["postRenderers"], "these patches are not applied here", RENDER_IT)
    if installation.parse(spec, ["suspend"], spec.data.get("suspend"), parse_boolean):
        installation.make_dry_run(spec, ["suspend"], "Flux does not apply these values now", RENDER_IT)
    yield release


def _version_of_reference(spec: RawDocument, objects: Sequence[RawDocument]) -> str:
    """The chart's version, from the OCIRepository or HelmChart that `chartRef` names."""
    wanted = text_at(spec.data, "chartRef", "kind"), text_at(spec.data, "chartRef", "name")
    sources = (raw.data for raw in objects if (raw.data.get("kind"), name_of(raw)) == wanted)
    return next((text_at(one, "spec", "ref", "tag") or text_at(one, "spec", "version") for one in sources), "")


def _from_argo(raw: RawDocument, spec: RawDocument, source: RawDocument, files: ValuesFiles) -> Iterator[Release]:
    helm, chart, path = part(source, "helm"), text_at(source.data, "chart"), text_at(source.data, "path").strip("./")
    text, values = text_at(helm.data, "values"), part(helm, "valuesObject")
    named = chart or path or (text_at(source.data, "repoURL") if helm.data else "")
    if CHART not in named and not is_of_chart(values) and not any(key in text for key in CHART_KEYS):
        return
    namespace = text_at(spec.data, "destination", "namespace") or namespace_of(raw)
    installation = Installation(source, text_at(helm.data, "releaseName") or name_of(raw) or CHART, namespace)
    release = Release(installation, version=text_at(source.data, "targetRevision") if chart else "")
    if raw.data["kind"] == "ApplicationSet":
        installation.make_dry_run(raw, ["spec", "generators"], "these may give each cluster other values", RENDER_IT)
    if path and not chart:  # a chart in Git has values of its own
        release.add_file(source.part(("path",), {}), files.take_named(f"{path}/values.yaml"))
    _add_named_files(release, helm, "valueFiles", files)
    if not text:
        release.layers.append(checked_part(helm, "values"))
    elif values.data:
        installation.make_dry_run(helm, ["values"], "is left out, since valuesObject takes its place", "keep one")
    else:
        release.add_text(text, f"{raw.source}[values]")
    release.layers.append(checked_part(helm, "valuesObject"))
    for parameter in parts(helm, "parameters"):
        value = parameter.data.get("value")
        written = str(value) if isinstance(value, bool) else text_at(parameter.data, "value")
        release.set(parameter, text_at(parameter.data, "name"), written)
    for parameter in parts(helm, "fileParameters"):
        release.set(parameter, text_at(parameter.data, "name"), None)
    yield release


def _add_named_files(release: Release, raw: RawDocument, key: str, files: ValuesFiles) -> None:
    paths = raw.data.get(key) or []
    for index, path in enumerate(paths if isinstance(paths, list) else [paths]):
        release.add_file(raw.part((key, index), {}), files.take_named(str(path)))


def patches_of(installation: Installation, objects: Sequence[RawDocument]) -> Iterator[RawDocument]:
    """What in the input may change this installation before it reaches the cluster."""
    own = installation.raw
    for raw in objects:
        if raw.data.get("kind") == "Kustomization" or "resources" in raw.data or "bases" in raw.data:
            settings = part(raw, "spec") if "spec" in raw.data else raw  # Flux has its own Kustomization
            yield from (
                settings.part((key,), {})
                for key in _KUSTOMIZE_CHANGES
                if isinstance(settings.data.get(key), list) and settings.data[key]
            )
        elif {"op", "path"} <= raw.data.keys():
            yield raw
        elif (
            raw is not own
            and name_of(own)
            and (raw.data.get("kind"), name_of(raw)) == (own.data.get("kind"), name_of(own))
        ):
            yield from [raw] if share_namespace(namespace_of(raw), namespace_of(own)) else []
