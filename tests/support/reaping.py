"""Driving the reaper in the sandbox."""

from datetime import timedelta

from podsteward.admin.catalog import Catalog
from podsteward.clients.aws.dynamodb import Table
from podsteward.clients.aws.session import Aws
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import document_from
from podsteward.runtime import clock
from podsteward.store.history import HistoryRepository

OLD = {"age": timedelta(hours=3)}


def table_of(sandbox):
    return Table(Aws(), sandbox.stack.outputs["TableName"])


def store(sandbox, name="test", **document):
    raw = document_from({"kind": "ReaperPolicy", "name": name, **document}, "test")
    Catalog(table_of(sandbox)).apply(load_document(raw))


def cycle(sandbox, event=None, *, settle=True):
    reply = sandbox.invoke("reaper", event or {})
    assert not any(delivery.failed for delivery in sandbox.drain())
    if settle:
        sandbox.settle()
    return reply


def named(reply, verdict):
    return [pod["name"] for pod in reply["pods"] if pod["verdict"] == verdict]


def last_codes(reply, verdict="held"):
    return {pod["reasons"][-1]["code"] for pod in reply["pods"] if pod["verdict"] == verdict}


def outcomes(sandbox):
    """Each pod's latest result."""
    found = HistoryRepository(table_of(sandbox)).search(clock.now())
    return {outcome.name: outcome.result for outcome in sorted(found, key=lambda outcome: outcome.time)}


def travel(monkeypatch, delta):
    """Move the functions' clock; the API server's stays."""
    before = clock.now
    monkeypatch.setattr(clock, "now", lambda: before() + delta)
