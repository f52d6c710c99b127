"""Faults between botocore and AWS, below botocore's own retries."""

import json
import re

from botocore.exceptions import ReadTimeoutError

from tests.faults.plans import AWS, Call
from tests.faults.quick_aws import reply, target_of
from tests.faults.wire import Wire

READ_SECONDS = 10
_OWN_FAULTS = {"Query": ("paged",), "BatchWriteItem": ("partial",)}
_PARTITION = re.compile(rb'"(?::?pk)": ?\{"S": ?"([a-z-]+)')


class AwsWire(Wire):
    def send(self, request, deliver):
        action = target_of(request)[1] or ("Invoke" if request.method == "POST" else "DescribeCluster")
        partition = _PARTITION.search(request.body or b"")
        site = f"{self.run.lambdas.current.function} {action} {partition[1].decode() if partition else ''}".strip()
        call = Call(site, AWS + _OWN_FAULTS.get(action, ()))
        return self.carry(call, (action, request.body), lambda fault: self._send(fault, action, request, deliver))

    def _send(self, fault, action, request, deliver):
        if fault == "throttle":
            return _error(400, "ThrottlingException")
        if fault == "500":
            return _error(500, "InternalServerError")
        if fault == "partial":
            return self._write_some(request, deliver)
        if fault == "paged":
            _rewrite(request, json.loads(request.body) | {"Limit": 1})
        answer = None if fault == "hang" else deliver(request)
        if answer and action == "SendMessage" and answer.status_code == 200:
            self.run.post.sent(json.loads(request.body), json.loads(answer.content))
        if fault in ("hang", "reply-lost"):
            self.run.lambdas.current.wait(READ_SECONDS)
            raise ReadTimeoutError(endpoint_url=request.url)
        return answer

    def _write_some(self, request, deliver):
        ((table, writes),) = json.loads(request.body)["RequestItems"].items()
        if len(writes) == 1:  # DynamoDB never answers 200 having written nothing
            return _error(400, "ProvisionedThroughputExceededException")
        _rewrite(request, {"RequestItems": {table: writes[1::2]}})
        deliver(request)
        return reply(200, json.dumps({"UnprocessedItems": {table: writes[::2]}}))


def _rewrite(request, body):
    request.body = json.dumps(body).encode()
    request.headers["Content-Length"] = str(len(request.body))


def _error(status, code):
    return reply(status, json.dumps({"__type": code, "message": "injected"}), {"x-amzn-ErrorType": code})
