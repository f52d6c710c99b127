"""Stacks as people name them: in `--stack`, and in a file of them."""

from typing import Annotated, Any

import pydantic

from podsteward.documents.files import read_text, source_name
from podsteward.documents.parsing import RawDocument, parse_documents
from podsteward.documents.schema import Schema, Text, validate
from podsteward.model.errors import BadInput
from podsteward.model.text import quote

_FORM = "write NAME, or NAME,region=REGION,profile=PROFILE"


class StackEntry(Schema):
    """Text stands for `NAME,region=REGION,profile=PROFILE`, in which only the name is needed."""

    name: Text
    region: Text | None = None
    profile: Text | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        name, *settings = (part.strip() for part in data.split(","))
        pairs = {key.strip(): value for key, equals, value in (one.partition("=") for one in settings) if equals}
        if "=" in name or "name" in pairs or len(pairs) != len(settings):
            raise ValueError(f"{quote(data)} does not name one stack; {_FORM}")
        return {"name": name} | pairs


class StacksFile(Schema):
    stacks: Annotated[tuple[StackEntry, ...], pydantic.Field(min_length=1)]


def parse_stack(text: str) -> StackEntry:
    return validate(StackEntry, RawDocument("--stack", {}), text)


def read_stacks_file(path: str) -> tuple[StackEntry, ...]:
    documents = parse_documents(read_text(path), source_name(path))
    if len(documents) != 1:
        raise BadInput(f"{source_name(path)}: must be one document, with the list under the key `stacks`")
    return validate(StacksFile, documents[0]).stacks
