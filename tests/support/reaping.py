"""Driving the reaper in the sandbox."""

from datetime import timedelta

from podsteward.admin import apply
from podsteward.clients.aws.session import Aws
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import document_from
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.settings import load_stack_settings

OLD = {"age": timedelta(hours=3)}


def stack_of(sandbox):
    return Stack(load_stack_settings(sandbox.environment("reaper")), Aws())


def store(sandbox, name="test", **document):
    raw = document_from({"kind": "ReaperPolicy", "name": name, **document}, "test")
    apply.apply(stack_of(sandbox), load_document(raw))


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
    found = stack_of(sandbox).history.search(clock.now() - timedelta(days=20), {})
    return {outcome.name: outcome.result for outcome in sorted(found, key=lambda outcome: outcome.time)}


def travel(monkeypatch, delta):
    """Move the functions' clock; the API server's stays."""
    before = clock.now
    monkeypatch.setattr(clock, "now", lambda: before() + delta)
