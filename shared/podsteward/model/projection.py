"""The fields of Kubernetes objects that expressions read, and cutting an object's JSON down to them.

The model has a fixed set of fields, and an expression may name any other. So each object also keeps, as JSON, just
the fields that some expression names. An expression gives the same result on those as on the whole object.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from podsteward.model.meta import MAX_DEPTH, R, decode_json, without_deep_values

# A path is made of keys and these steps. It keeps the text, number or bool that it ends at. Of an object or a
# list, it keeps only what longer paths name.
EACH = "[]"  # every item of a list, or every key of a map
VALUES = "{}"  # every value of a map
WHOLE = "**"  # everything from here on
Path = tuple[str, ...]

LEFT_OUT = "(left out by podsteward snapshot)"  # stands for a value that may be secret
_ANNOTATIONS = "annotations"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # it also holds a ConfigMap's data
_ENV_KEY = re.compile(r"(?i)env(s|_?vars|ironment)?$")
_MANIFEST_WITH_ENV = re.compile(r'"env\\*" *:')


@dataclass(frozen=True)
class Projection:
    """A set of paths. A policy's start with the name of a variable. Combine them with `|`."""

    paths: frozenset[Path] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.paths)

    def __or__(self, other: "Projection") -> "Projection":
        return Projection(self.paths | other.paths) if other else self

    @property
    def steps(self) -> list[str]:
        return sorted({path[0] for path in self.paths if path})

    def under(self, step: str) -> "Projection":
        return Projection(frozenset(path[1:] for path in self.paths if path[:1] == (step,)))

    def not_in(self, other: "Projection") -> list[Path]:
        """The paths whose values `other` may not keep."""
        return sorted(path for path in self.paths if not any(_keeps(kept, path) for kept in other.paths))

    def cut(self, data: bytes | msgspec.Raw) -> bytes:
        """The JSON of an object, with only these paths."""
        return _cutter(self)(data)

    def decode(self, data: bytes | msgspec.Raw, model: type[R]) -> R:
        """The object, with the values of these paths in its field `projected`."""
        found = decode_json(data, model)
        if self or found.projected:
            force_setattr(found, "projected", self.cut(data) if self else b"")
        return found


NOTHING = Projection()


def paths_of(*dotted: str) -> Projection:
    """From paths such as `object.spec.containers.[].image`."""
    return Projection(frozenset(tuple(path.split(".")) for path in dotted))


def show_field(path: Path) -> str:
    """As an expression would spell it."""
    steps = (step if step == EACH else show_step(step) for step in path if step not in (VALUES, WHOLE))
    return "".join(steps).removeprefix(".")


def show_step(key: str) -> str:
    return f".{key}" if key.isidentifier() else f"[{key!r}]"


def without_env_values(value: Any, stand_in: str) -> Any:
    """A copy in which `stand_in` replaces each environment variable's value, at any depth and in any kind of object."""
    if isinstance(value, list):
        return [without_env_values(item, stand_in) for item in value]
    if isinstance(value, dict):
        hidden = {key: _hide(item, stand_in) if _ENV_KEY.search(key) else item for key, item in value.items()}
        hidden |= {_LAST_APPLIED: stand_in} if value.get(_LAST_APPLIED) else {}
        return {key: without_env_values(item, stand_in) for key, item in hidden.items()}
    return stand_in if isinstance(value, str) and _MANIFEST_WITH_ENV.search(value) else value


def _hide(variables: Any, stand_in: str) -> Any:
    """Kubernetes lists names and values. Custom kinds also use a map, or lines of `NAME=value`."""
    if isinstance(variables, dict):
        return dict.fromkeys(variables, stand_in)
    if not isinstance(variables, list):
        return variables  # such as the label `env: staging`
    return [
        {key: stand_in if key == "value" else item for key, item in one.items()} if isinstance(one, dict) else stand_in
        for one in variables
    ]


def _keeps(kept: Path, wanted: Path) -> bool:
    return kept[: len(wanted)] == wanted or (kept[-1:] == (WHOLE,) and wanted[: len(kept) - 1] == kept[:-1])


@lru_cache(maxsize=256)
def _cutter(projection: Projection) -> Callable[[bytes | msgspec.Raw], bytes]:
    """msgspec skips the fields that a type lacks, so the cutting is done by a type that has only these paths."""
    decode, encode = msgspec.json.Decoder(_type_of(projection)).decode, msgspec.json.Encoder().encode

    def cut(data: bytes | msgspec.Raw) -> bytes:
        try:
            kept = encode(decode(data))
        except RecursionError:
            return encode(decode(without_deep_values(bytes(data))))
        return kept if kept.count(b"{") + kept.count(b"[") <= 2 * MAX_DEPTH else without_deep_values(kept)

    return cut


_Scalar = str | int | float | bool | None


def _type_of(projection: Projection, *, in_list: bool = False) -> Any:
    """No schema says whether a path leads to an object, a list or a scalar, so the type admits all three."""
    steps = projection.steps
    if WHOLE in steps:
        return Any
    items = list[Any] if in_list and EACH not in steps else list[_type_of(projection.under(EACH), in_list=True)]  # type: ignore[misc]
    return (dict[str, Any] if EACH in steps else _struct_of(projection)) | items | _Scalar


def _struct_of(projection: Projection) -> Any:
    names = {key: f"field_{number}" for number, key in enumerate(projection.steps)}
    fields = [
        (name, _type_of(projection.under(key)), msgspec.field(default=msgspec.UNSET, name=key))
        for key, name in names.items()
    ]
    named = set(projection.under(_ANNOTATIONS).steps)

    def keep_only_named_values(struct: Any) -> None:
        """An annotation may be large or secret, so a loop over the keys does not keep the values."""
        if isinstance(annotations := getattr(struct, names[_ANNOTATIONS]), dict):
            annotations.update(dict.fromkeys(annotations.keys() - named))

    only_keys = EACH in named and named.isdisjoint((VALUES, WHOLE))
    namespace = {"__post_init__": keep_only_named_values} if only_keys else {}
    return msgspec.defstruct("Fields", fields, namespace=namespace, gc=False)
