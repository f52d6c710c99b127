"""A matchmaker in miniature. It keeps a list of rooms from their events, and puts matches into them.

    python3 matchmaker.py API_URL EVENT_BUS_NAME

API_URL is that of `podsteward proxy`, which signs. Type a map's name to place a match, or `rooms` to see the list.
"""

import json
import math
import os
import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

import boto3

SCHEDULER = "arena"
NAME = f"{SCHEDULER}-matchmaker"
RELIST_SECONDS = float(os.environ.get("RELIST_SECONDS", "300"))
API, BUS = sys.argv[1:]
sqs, events = boto3.client("sqs"), boto3.client("events")


def call(path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    request = urllib.request.Request(API + path, None if body is None else json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request, timeout=40) as reply:
            return dict(json.load(reply))
    except urllib.error.HTTPError as error:  # after 429 or 503, a real one tries again with the same key
        return dict(json.load(error))


def subscribe() -> str:
    """Make a queue that gets the scheduler's changes. In production, your own template would."""
    queue = sqs.create_queue(QueueName=NAME)["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    pattern = {"source": ["podsteward"], "detail-type": ["Room Status Changed"], "detail": {"scheduler": [SCHEDULER]}}
    rule = events.put_rule(Name=NAME, EventBusName=BUS, EventPattern=json.dumps(pattern))["RuleArn"]
    allow = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage"}
    allow |= {"Resource": arn, "Condition": {"ArnEquals": {"aws:SourceArn": rule}}}
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": json.dumps({"Statement": [allow]})})
    events.put_targets(Rule=NAME, EventBusName=BUS, Targets=[{"Id": "queue", "Arn": arn}])
    return str(queue)


class Rooms:
    def __init__(self) -> None:
        self._latest: dict[str, dict[str, Any]] = {}  # deleted rooms too, so that a late event cannot bring one back
        self._listed_at = -math.inf

    def learn(self, room: dict[str, Any]) -> None:
        """From an event or from the list. Events may come late or twice, so the highest number wins."""
        if room["sequence"] > self._latest.get(room["roomId"], {}).get("sequence", 0):
            self._latest[room["roomId"]] = room

    def relist(self) -> None:
        """A late event may tell of a room whose end we never heard of. The list lacks that room."""
        reply = call(f"/schedulers/{SCHEDULER}/rooms?perPage=5000")
        if "rooms" in reply:
            for name in self._latest.keys() - {room["roomId"] for room in reply["rooms"]}:
                self.learn({"roomId": name, "sequence": math.inf, "deleted": True})
            for room in reply["rooms"]:
                self.learn(room)
            self._listed_at = time.monotonic()

    def follow(self, queue: str) -> None:
        while True:
            if time.monotonic() - self._listed_at > RELIST_SECONDS:
                self.relist()
            reply = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=20)
            for message in reply.get("Messages", ()):
                self.learn(json.loads(message["Body"])["detail"])
                sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])

    def statuses(self) -> dict[str, str]:
        return {name: room["status"] for name, room in sorted(self._latest.items()) if not room.get("deleted")}


def place(map_name: str) -> dict[str, Any]:
    """Fill up a room that has the map loaded, or else take any."""
    match = uuid.uuid4().hex
    request = {
        "selectors": [{"matchLabels": {"map": map_name}}, {}],
        "backfill": True,
        "metadata": {"match": match, "map": map_name},
        "idempotencyKey": match,
    }
    return {"match": match} | call(f"/scheduler/{SCHEDULER}/rooms/allocate", request)


def main() -> None:
    rooms, queue = Rooms(), subscribe()  # before the list is read, so that no change falls between the two
    rooms.relist()
    threading.Thread(target=rooms.follow, args=(queue,), daemon=True).start()
    for word in filter(None, map(str.strip, sys.stdin)):
        print(json.dumps(rooms.statuses() if word == "rooms" else place(word)), flush=True)


if __name__ == "__main__":
    main()
