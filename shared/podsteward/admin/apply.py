"""A stack's stored documents of every kind, behind one set of verbs: list, get, compare, apply and delete."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from podsteward.controllers.reaper.policies import open_policy
from podsteward.documents.kinds import SCHEDULER, Document
from podsteward.documents.scheduler.load import read_document, stored_form
from podsteward.fleet import schedulers
from podsteward.model.errors import BadInput, NotFound, TransientError
from podsteward.model.text import quote, suggest
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.store.policies import PolicyRepository, StoredPolicy

Json = dict[str, Any]
_FAMILIES = {"policy": "policy", "policies": "policy", "scheduler": "scheduler", "schedulers": "scheduler"}


@dataclass(frozen=True)
class Entry:
    title: str  # `policy/NAME` or `scheduler/NAME`
    kind: str
    version: str
    state: str


def entries(stack: Stack) -> list[Entry]:
    rooms = [stored.record for stored in schedulers.list_schedulers(stack)]
    return [
        *map(_policy_entry, PolicyRepository(stack.table).all()),
        *(Entry(f"scheduler/{record.name}", SCHEDULER, record.active, record.state) for record in rooms),
    ]


def _policy_entry(stored: StoredPolicy) -> Entry:
    try:
        policy, kind = open_policy(stored), str(stored.data()["kind"])
        state = f"{'dry run, ' if policy.dry_run else ''}{policy.schedule.text}"
    except BadInput as error:
        kind, state = "", f"disabled: {error}"
    return Entry(f"policy/{stored.name}", kind, str(stored.revision), state)


def family_named(word: str) -> str | None:
    return _FAMILIES.get(word.lower())


def resolve(stack: Stack, written: str) -> str:
    """The title that `policy/NAME`, `scheduler/NAME` or a bare name stands for."""
    word, slash, name = written.partition("/")
    if slash and name and (family := family_named(word)):
        return f"{family}/{name}"
    titles = [entry.title for entry in entries(stack)]
    found = [title for title in titles if title.partition("/")[2] == written]
    if len(found) != 1:
        fix = f"write {' or '.join(found)}" if found else suggest(written, titles)
        raise BadInput(f"{quote(written)} does not name one stored document; {fix}")
    return found[0]


def fetch(stack: Stack, title: str, version: str | None = None) -> Json:
    family, _, name = title.partition("/")
    if family == "scheduler":
        return dict(schedulers.get(stack, name, version).document)
    store = PolicyRepository(stack.table)
    candidates = [stored for stored in store.revisions(name) if str(stored.revision) == version] if version else []
    if not (stored := next(iter(candidates), None) if version else store.get(name)):
        raise NotFound(f"there is no {title}{f' of version {version}' if version else ''}; see `podsteward get`")
    return stored.data()


def versions(stack: Stack, title: str) -> list[Entry]:
    """Newest first."""
    family, _, name = title.partition("/")
    if family == "scheduler":
        found = schedulers.versions(stack, name)
        return [Entry(title, SCHEDULER, entry.version, "active" if active else "") for entry, active in found]
    store = PolicyRepository(stack.table)
    current, revisions = store.get(name), store.revisions(name)
    if not revisions:
        raise NotFound(f"there is no {title}; see `podsteward get`")
    active = current.revision if current else None
    return [
        Entry(title, str(old.data()["kind"]), str(old.revision), old.applied_at + ", active" * (old.revision == active))
        for old in reversed(revisions)
    ]


def compare(stack: Stack, document: Document) -> tuple[Json | None, Json]:
    """What is stored now, and what `apply` would store, in the same spelling."""
    try:
        stored = fetch(stack, document.title)
    except NotFound:
        stored = None
    if document.kind != SCHEDULER:
        return stored, document.raw.data
    return stored, stored_form(read_document(document.raw), stored["spec"]["version"] if stored else "v1.0.0")


def apply(stack: Stack, document: Document, *, dry_run: bool = False) -> str:
    """Says what was done, or in a dry run what would be."""
    if document.kind == SCHEDULER:
        return schedulers.apply(stack, document.raw, dry_run=dry_run).summary
    store, name = PolicyRepository(stack.table), document.settings.name
    stored = store.get(name)
    if stored and stored.holds(document.raw.data):
        return f"policy {name}: unchanged at version {stored.revision}"
    if dry_run:
        return f"policy {name}: {'updated' if stored else 'created'}"
    if (revision := store.put(name, document.raw.data, clock.now())) is None:
        raise TransientError(f"someone else has just changed the policy {name}; run `podsteward diff`, and apply again")
    return f"policy {name}: {'updated to' if stored else 'created as'} version {revision}"


def delete(stack: Stack, titles: Sequence[str]) -> list[str]:
    """All of them, or none if one does not exist."""
    stored = [entry.title for entry in entries(stack)]
    if missing := [f"there is no {title}; {suggest(title, stored)}" for title in titles if title not in stored]:
        raise BadInput(*missing)
    done = []
    for family, _, name in (title.partition("/") for title in dict.fromkeys(titles)):
        if family == "scheduler":
            done.append(schedulers.delete(stack, name).summary)
        else:
            PolicyRepository(stack.table).delete(name)
            done.append(f"policy {name}: deleted; `podsteward get policy/{name} --versions` still has its versions")
    return done
