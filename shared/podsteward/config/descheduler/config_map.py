"""A DeschedulerPolicy that is still inside its ConfigMap."""

from podsteward.config.parsing import RawDocument, parse_documents
from podsteward.model.errors import BadInput
from podsteward.model.text import printable

KIND = "DeschedulerPolicy"


def unwrap(raw: RawDocument) -> RawDocument:
    """The policy in a ConfigMap; any other document as it is. Its lines are counted from the start of its key."""
    if raw.data.get("kind") != "ConfigMap":
        return raw
    data = raw.data.get("data")
    texts = {key: text for key, text in (data.items() if isinstance(data, dict) else ()) if isinstance(text, str)}
    found = [
        document
        for key, text in texts.items()
        if KIND in text
        for document in parse_documents(text, f"{raw.source}[{printable(key)}]")
        if document.data.get("kind") == KIND
    ]
    if len(found) != 1:
        fix = "put each in a file of its own" if found else "give the descheduler's ConfigMap, which has policy.yaml"
        raise BadInput(raw.problem(["data"], f"holds {len(found) or 'no'} documents of kind {KIND}; {fix}"))
    return found[0]
