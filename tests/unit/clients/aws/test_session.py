import json
from io import BytesIO

import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from podsteward.clients.aws.session import Aws, with_quick_queries

KEY = {"pk": {"S": "größe"}, "sk": {"N": "7"}}
BODIES = {
    "a page": json.dumps({"Items": [KEY], "Count": 1, "LastEvaluatedKey": KEY}),
    "no items": '{"Items": [], "Count": 0}',
    "a reply cut short": '{"Items": [{"pk"',
}


def query(aws, body):
    """Answered before anything is sent."""
    raw = HTTPResponse(BytesIO(body.encode()), preload_content=False)
    aws.session.events.register("before-send", lambda **_: AWSResponse("", 200, {}, raw))
    return aws.client("dynamodb").query(TableName="table")


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_short_cut_gives_what_botocore_gives(body):
    assert query(with_quick_queries(Aws()), body) == query(Aws(), body)


def test_botocore_does_not_walk_the_items():
    item = {"pk": {"unknown to botocore": "kept"}}
    assert query(with_quick_queries(Aws()), json.dumps({"Items": [item]}))["Items"] == [item]
