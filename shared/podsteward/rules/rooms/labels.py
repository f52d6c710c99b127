"""The labels that a room sets on itself, and the selectors with which a matchmaker asks for a room."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from podsteward.model import room_labels
from podsteward.model.meta import Labels
from podsteward.model.pod import Pod
from podsteward.model.selectors import Selector
from podsteward.model.text import quote

MAX_OWN_LABELS = 32
_MAX_TEXT = 16 * 1024  # more than so many labels can take
_MAESTRO_KEYS = ("heritage", "maestro-scheduler", "version")
_RESERVED_DOMAINS = ("podsteward", "kubernetes.io", "k8s.io", "karpenter.sh", "eks.amazonaws.com")


def check_own_key(key: str) -> str:
    domain = key.rpartition("/")[0]
    if key in _MAESTRO_KEYS or any(f".{domain}".endswith(f".{reserved}") for reserved in _RESERVED_DOMAINS):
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
        version = pod.labels.get(room_labels.VERSION, "")
        if self.version and not f"{version}.".startswith(f"{self.version}."):
            return False
        return self.labels.matches(pod.labels | decode_labels(own_labels_of(pod)))
