"""`kind: Channel`: a name for a webhook or an SNS topic. It says where a webhook's URL is kept, and never holds one."""

from typing import Annotated, Any, Literal, Self

import pydantic

from podsteward.documents.document import DocumentKind, ResourceType
from podsteward.documents.numbers import resolved
from podsteward.documents.parsing import RawDocument
from podsteward.documents.schema import Name, Schema, String, Text, matching, validate
from podsteward.model.channels import Channel

_IS_SECRET = "a URL is a secret; keep it in SSM or Secrets Manager, and name that in a Channel's webhook"


def without_url(data: Any) -> Any:
    """Refuse a URL that was pasted into the wrong place, before another message can quote it."""
    if "://" in str(data):
        raise ValueError(_IS_SECRET)
    return data


_PREFIX = "the notifier's role may read no other"
Parameter = Annotated[Text, matching(r"/podsteward(/[-\w.]+){1,14}", f"a name such as /podsteward/team-a; {_PREFIX}")]
Secret = Annotated[Text, matching(r"podsteward/[-\w./+=@]{1,400}", f"a name such as podsteward/team-a; {_PREFIX}")]
Topic = Annotated[
    Text, matching(r"arn:aws[-a-z]*:sns:[-a-z0-9]+:[0-9]{12}:[-\w]{1,256}", "the ARN of a standard SNS topic")
]


class WebhookBlock(Schema):
    moved_keys = {"url": _IS_SECRET}

    parameter: Parameter = ""
    secret: Secret = ""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _not_a_url(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError(_IS_SECRET)
        return without_url(data)

    @pydantic.model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("needs either parameter or secret; give one")
        return self


class ChannelDocument(Schema):
    """Where a team hears of notices and removals."""

    api_version: Literal["podsteward/v1"] = "podsteward/v1"
    kind: Literal["Channel"]
    name: Name
    description: String = ""
    webhook: WebhookBlock | None = None
    topic: Annotated[Topic, pydantic.BeforeValidator(without_url)] = ""

    @pydantic.model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if bool(self.webhook) == bool(self.topic):
            raise ValueError("a channel needs either webhook or topic; give one")
        return self


def _load(raw: RawDocument) -> tuple[Channel, dict[str, Any]]:
    document = validate(ChannelDocument, raw)
    parameter, secret = (document.webhook.parameter, document.webhook.secret) if document.webhook else ("", "")
    return Channel(document.name, parameter, secret, document.topic), resolved(raw.data)


CHANNEL = DocumentKind("Channel", ResourceType.CHANNEL, ChannelDocument, _load)
