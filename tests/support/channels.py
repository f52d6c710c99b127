"""Channels for tests: a real HTTP listener as a webhook, and a queue that hears a topic or the bus."""

import json
from contextlib import contextmanager

from werkzeug import Response

from podsteward.stack.loopback import serve_on_loopback
from tests.support.reaping import store

TOKEN = "T0-hunter2"  # the secret part of each webhook's URL


class Listener:
    def __init__(self):
        self.status, self.headers = 200, {}
        self.received = []  # (path, text), whatever the answer was
        self._server = serve_on_loopback(self._answer)

    def _answer(self, request):
        self.received.append((request.path, request.get_json()["text"]))
        return Response("ok", self.status, self.headers)

    def url(self, channel):
        return f"http://127.0.0.1:{self._server.port}/{TOKEN}/{channel}"

    def take(self):
        """The messages since the last time, by channel."""
        messages = {}
        while self.received:
            path, text = self.received.pop(0)
            messages.setdefault(path.rpartition("/")[2], []).append(text)
        return messages

    def close(self):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def listening():
    listener = Listener()
    try:
        yield listener
    finally:
        listener.close()


def webhook_channel(sandbox, name, url):
    parameter = f"/podsteward/{name}"
    sandbox.client("ssm").put_parameter(Name=parameter, Value=url, Type="SecureString", Overwrite=True)
    store(sandbox, name, kind="Channel", webhook={"parameter": parameter})


def overhear(sandbox, name, subscribe):
    """A function that gives the messages which `subscribe(queue_arn)` leads to a new queue."""
    sqs = sandbox.client("sqs")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]
    subscribe(sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"])

    def take():
        found = []
        while messages := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
            found += [json.loads(message["Body"]) for message in messages]
        return found

    return take


def overhear_bus(sandbox):
    events, bus = sandbox.client("events"), sandbox.stack.outputs["EventBusName"]
    events.put_rule(Name="all", EventBusName=bus, EventPattern=json.dumps({"source": ["podsteward"]}))
    return overhear(
        sandbox, "bus", lambda arn: events.put_targets(Rule="all", EventBusName=bus, Targets=[{"Id": "a", "Arn": arn}])
    )
