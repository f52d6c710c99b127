"""The labels that a room sets on itself, and the selectors with which a matchmaker asks for a room."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from podsteward.model import room_labels
from podsteward.model.meta import Labels
from podsteward.model.pod import Pod
from podsteward.model.selectors import Requirement, Selector
from podsteward.model.text import quote

MAX_OWN_LABELS = 32
_MAX_TEXT = 16 * 1024  # more than so many labels can take
_MAX_LISTED_TEXT = 1000  # of a selector in a URL
_MAESTRO_KEYS = ("heritage", "maestro-scheduler", "version")
_RESERVED_DOMAINS = ("podsteward", "kubernetes.io", "k8s.io", "karpenter.sh", "eks.amazonaws.com")


def _is_reserved(key: str) -> bool:
    domain = key.rpartition("/")[0]
    return key in _MAESTRO_KEYS or any(f".{domain}".endswith(f".{reserved}") for reserved in _RESERVED_DOMAINS)


def check_own_key(key: str) -> str:
    if _is_reserved(key):
        raise ValueError(f"{quote(key)} belongs to podsteward or Kubernetes; use another key")
    return key


def encode_labels(labels: Mapping[str, str]) -> str:
    """Equal labels give equal text, by which a ping is known to be unchanged."""
    return msgspec.json.encode(labels, order="sorted").decode() if labels else ""


def own_labels_of(pod: Pod) -> str:
    """As JSON. Anyone who may edit the pod can write more than a ping could, and that counts as none."""
    text = pod.annotations.get(room_labels.OWN_LABELS, "")
    return text if len(text) <= _MAX_TEXT and text.isascii() else ""


def decode_labels(text: str) -> Labels:
    try:
        return msgspec.json.decode(text, type=Labels) if text else {}
    except msgspec.DecodeError:
        return {}


@dataclass(frozen=True)
class RoomSelector:
    labels: Selector = field(default_factory=Selector)
    version: str = ""  # all of it, or its first numbers: v2 matches v2.1.0

    def matches(self, pod: Pod) -> bool:
        if not self.matches_version(pod.labels.get(room_labels.VERSION, "")):
            return False
        return self.labels.matches(pod.labels | decode_labels(own_labels_of(pod)))

    def matches_version(self, version: str) -> bool:
        return not self.version or f"{version}.".startswith(f"{self.version}.")

    def for_api_server(self) -> list[Requirement]:
        """The parts that a list can select by. A room may set any other key itself, which only its annotation shows."""
        equalities = (Requirement(key, "In", (value,)) for key, value in self.labels.match_labels.items())
        parts = [one for one in (*equalities, *self.labels.match_expressions) if _is_reserved(one.key)]
        parts = [one for one in parts if all(one.values)]  # the text form is ambiguous about empty values
        return parts if sum(len(str(one)) for one in parts) <= _MAX_LISTED_TEXT else []
