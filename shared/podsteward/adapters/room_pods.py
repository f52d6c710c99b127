"""Creating a room's pod, whose spec a user may have written by hand."""

from collections.abc import Mapping
from typing import Any

import msgspec

from podsteward.adapters.kubernetes import Kubernetes, path_of
from podsteward.model.errors import PassingFault
from podsteward.model.kinds import PODS
from podsteward.model.meta import Resource


def create_strictly(kubernetes: Kubernetes, namespace: str, manifest: Mapping[str, Any]) -> Resource:
    """A misspelt key is a Refusal. By default the API server drops it, and a room would run without its probe."""
    reply = kubernetes.transport.call("POST", path_of(PODS, namespace), {"fieldValidation": "Strict"}, manifest)
    try:
        return msgspec.json.decode(reply, type=Resource)
    except msgspec.DecodeError as error:
        raise PassingFault(f"the reply to creating a room is cut short or unreadable: {error}") from error
