"""The values of the descheduler's Helm chart, merged from their sources as Helm merges them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Any

from podsteward.documents.importers.installation import Installation
from podsteward.documents.importers.manifests import find, part
from podsteward.documents.kinds import CHART_KEYS
from podsteward.documents.parsing import MANIFESTS, RawDocument, parse_documents
from podsteward.model.meta import Json

CHART = "descheduler"
RENDER_IT = "to import what really runs, use `helm get manifest RELEASE | podsteward import -f -`"
_RUN_KEYS = frozenset({"schedule", "timeZone", "suspend", "replicas", "command"})  # other charts have these too
_KEYS_READ = CHART_KEYS | _RUN_KEYS | {"kind", "enabled"}


class ValuesFiles:
    """The input's files of values. A release takes those that it refers to. The others are one more release."""

    def __init__(self, objects: Sequence[RawDocument]) -> None:
        self._all = list(filter(_may_be_values, objects))
        self._taken: set[int] = set()

    @property
    def left(self) -> list[RawDocument]:
        return [raw for raw in self._all if id(raw) not in self._taken]

    def take_named(self, path: str) -> RawDocument | None:
        """The one file whose path ends as this one does. The start differs, since it is relative to a repository."""
        wanted = PurePosixPath(path).parts
        for length in range(len(wanted), 0, -1):
            if found := [raw for raw in self._all if Path(raw.source).parts[-length:] == wanted[-length:]]:
                return self._take(found)
        return None

    def take_only(self) -> RawDocument | None:
        """The one file with the chart's values, from which Kustomize would make a ConfigMap."""
        return self._take(list(filter(is_of_chart, self.left)))

    def _take(self, found: list[RawDocument]) -> RawDocument | None:
        if len(found) != 1:
            return None
        self._taken.add(id(found[0]))
        return found[0]


@dataclass
class Release:
    """The chart, installed once. Later values take the place of earlier ones, as in Helm."""

    installation: Installation
    layers: list[RawDocument] = field(default_factory=list)
    version: str = ""
    is_from_oci: bool = False

    @property
    def values(self) -> Json:
        return reduce(merged, (_own_values(layer).data for layer in self.layers), {})

    def holder(self, key: str) -> RawDocument:
        """All the values, placed in the last file that sets this key."""
        holders = [own for layer in self.layers if key in (own := _own_values(layer)).data]
        return (holders[-1] if holders else self.installation.raw).part((), self.values)

    def check_aliases(self) -> None:
        aliases = {key: layer for layer in self.layers for key in _chart_keys_in(layer)}
        if len(aliases) > 1:
            why = f"the chart is installed as {' and '.join(aliases)}, and these cannot be told apart here"
            self.installation.make_dry_run(next(iter(aliases.values())), [], why, RENDER_IT)

    def add_file(self, reference: RawDocument, file: RawDocument | None) -> None:
        """Add the values that `reference` stands for, if the input has them."""
        if file:
            self.installation.warn(reference, [], f"these values are taken from {file.source}")
            self.layers.append(file)
        else:
            fix = f"add their file with another -f, or, {RENDER_IT}"
            self.installation.make_dry_run(reference, [], "some values are held elsewhere", fix)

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


def release_of(files: Sequence[RawDocument], *, are_in_order: bool) -> Release:
    """The release that these values make, as with `helm install -f A -f B`."""
    release, first = Release(Installation(files[0], CHART), list(files)), files[0]
    if len(files) > 1:
        merging = f"is merged with {', '.join(raw.source for raw in files[1:])}"
        policies = [raw for raw in files if find(_own_values(raw).data, "deschedulerPolicy", "profiles")]
        if are_in_order and len(policies) <= 1:
            release.installation.warn(first, [], f"{merging}, as Helm merges values")
        else:
            fix = "name the files of one release with -f, in Helm's order"
            release.installation.make_dry_run(first, [], f"{merging}, which may not be what Helm does", fix)
    return release


def _chart_keys_in(raw: RawDocument) -> list[str]:
    """A chart that depends on the descheduler's has its values under that name, or under aliases."""
    if CHART_KEYS & raw.data.keys():
        return []
    return [key for key, own in raw.data.items() if isinstance(own, dict) and (key == CHART or CHART_KEYS & own.keys())]


def _own_values(raw: RawDocument) -> RawDocument:
    return part(raw, keys[0]) if (keys := _chart_keys_in(raw)) else raw


def is_of_chart(raw: RawDocument) -> bool:
    return bool(CHART_KEYS & raw.data.keys() or _chart_keys_in(raw))


def _may_be_values(raw: RawDocument) -> bool:
    is_object = raw.data.keys() & {"apiVersion", "metadata", "spec"}
    if is_object or raw.data.get("kind") not in (None, "CronJob", "Deployment"):
        return bool(CHART_KEYS & raw.data.keys())
    return is_of_chart(raw) or bool(raw.data.keys() & (_RUN_KEYS | {"kind"}))
