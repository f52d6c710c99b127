"""Faults between botocore and AWS, below botocore's own retries."""

import json
import re
from urllib.parse import parse_qsl

from botocore.exceptions import ReadTimeoutError

from tests.faults.plans import AWS, Call
from tests.faults.quick_aws import reply, target_of
from tests.faults.wire import Wire

READ_SECONDS = 10
_OWN_FAULTS = {"Query": ("paged",), "BatchWriteItem": ("partial",), "BatchGetItem": ("unprocessed",)}
_NOT_IN_A_MESSAGE = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_SORT_KEY = re.compile(rb'"sk": ?\{"S": ?("(?:[^"\\]|\\.)*")')
SORT_KEY_BYTES = 1024
_INTENTS = "remove_executor BatchWriteItem history"  # it comes after a batch is judged, and before the last reads
_PARTITION = re.compile(rb'"(?::?pk)": ?\{"S": ?"([a-z-]+)')


class AwsWire(Wire):
    def send(self, request, deliver):
        request.body = request.body.encode() if isinstance(request.body, str) else request.body
        posted = "Publish" if (request.body or b"").startswith(b"Action=Publish") else "Invoke"
        action = target_of(request)[1] or (posted if request.method == "POST" else "DescribeCluster")
        partition = _PARTITION.search(request.body or b"")
        site = f"{self.run.lambdas.current.function} {action} {partition[1].decode() if partition else ''}".strip()
        call = Call(site, AWS + _OWN_FAULTS.get(action, ()))
        if site == _INTENTS and self._pods_awaiting_removal():
            call = Call(site, (*call.faults, "changes"))
        return self.carry(call, (action, request.body), lambda fault: self._send(fault, action, request, deliver))

    def _pods_awaiting_removal(self):
        invocation = self.run.lambdas.current
        return sorted(invocation.pods_read - invocation.pods_written)

    def _send(self, fault, action, request, deliver):
        if fault == "changes":
            self.run.story.change_after_read(self.run.random.choice(self._pods_awaiting_removal()))
        if fault == "throttle":
            return _error(400, "ThrottlingException")
        if fault == "500":
            return _error(500, "InternalServerError")
        if refusal := _refusal(action, request.body):
            self.run.timeline.note(f"    {action}: {refusal}")
            return _error(400, refusal)
        if fault == "unprocessed":
            return self._read_some(request, deliver)
        if fault == "partial":
            return self._write_some(request, deliver)
        if fault == "paged":
            _rewrite(request, json.loads(request.body) | {"Limit": 1})
        answer = None if fault == "hang" else deliver(request)
        if answer and answer.status_code == 200:
            self._tell_of(action, request, answer)
        if fault in ("hang", "reply-lost"):
            self.run.lambdas.current.wait(READ_SECONDS)
            raise ReadTimeoutError(endpoint_url=request.url)
        return answer

    def _tell_of(self, action, request, answer):
        if action == "Publish":
            self.run.story.saw_message(dict(parse_qsl(request.body.decode()))["Message"])
        if action == "PutEvents":
            for entry in json.loads(request.body)["Entries"]:
                self.run.story.saw_bus_event(entry["DetailType"], json.loads(entry["Detail"]))
        if action == "SendMessage":
            self.run.post.sent(json.loads(request.body), json.loads(answer.content))

    def _write_some(self, request, deliver):
        ((table, writes),) = json.loads(request.body)["RequestItems"].items()
        if len(writes) == 1:  # DynamoDB never answers 200 having written nothing
            return _error(400, "ProvisionedThroughputExceededException")
        _rewrite(request, {"RequestItems": {table: writes[1::2]}})
        deliver(request)
        return reply(200, json.dumps({"UnprocessedItems": {table: writes[::2]}}))

    def _read_some(self, request, deliver):
        """Leaves the first key unprocessed, and every second one after it."""
        ((table, asked),) = json.loads(request.body)["RequestItems"].items()
        if len(keys := asked["Keys"]) == 1:  # nor having read nothing
            return _error(400, "ProvisionedThroughputExceededException")
        _rewrite(request, {"RequestItems": {table: asked | {"Keys": keys[1::2]}}})
        left = {"UnprocessedKeys": {table: asked | {"Keys": keys[::2]}}}
        return reply(200, json.dumps(json.loads(deliver(request).content) | left))


def _refusal(action, body):
    """The error code for a request that AWS refuses, and moto may not."""
    if action == "SendMessage" and _NOT_IN_A_MESSAGE.search(json.loads(body)["MessageBody"]):
        return "InvalidMessageContents"
    if any(len(json.loads(key).encode()) > SORT_KEY_BYTES for key in _SORT_KEY.findall(body or b"")):
        return "ValidationException"
    return None


def _rewrite(request, body):
    request.body = json.dumps(body).encode()
    request.headers["Content-Length"] = str(len(request.body))


def _error(status, code):
    return reply(status, json.dumps({"__type": code, "message": "injected"}), {"x-amzn-ErrorType": code})
