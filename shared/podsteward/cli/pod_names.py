"""A pod's name on the command line: `NAMESPACE/POD`, or kubectl's `-n NAMESPACE POD`."""

from podsteward.documents.events import parse_pod_key
from podsteward.model.errors import BadInput


def pod_named(text: str, namespace: str | None) -> tuple[str, str]:
    name = text.removeprefix("pod/") if namespace else text
    try:
        found = parse_pod_key(f"{namespace}/{name}" if namespace and "/" not in name else name)
    except ValueError as error:
        raise BadInput(f"{error}, or give -n NAMESPACE") from None
    if namespace not in (None, found[0]):
        raise BadInput(f"{text} is not in the namespace {namespace}; leave -n out")
    return found
