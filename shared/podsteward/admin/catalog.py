"""A stack's stored documents of every kind, behind one set of verbs: list, get, compare, apply and delete."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.documents.channel import CHANNEL
from podsteward.documents.document import Document, ResourceType
from podsteward.documents.scheduler.load import SCHEDULER, at_version, in_stored_namespace
from podsteward.fleet.schedulers import MAX_SCHEDULERS, SchedulerEditor
from podsteward.model.authors import UNKNOWN, Author
from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput, NotFound, TransientError
from podsteward.model.meta import Json
from podsteward.model.text import quote, suggest
from podsteward.rules.rooms.scheduler import FIRST_VERSION
from podsteward.runtime import clock
from podsteward.store.applysets import ApplysetRepository
from podsteward.store.channels import MAX_CHANNELS, ChannelRepository, StoredChannel, load_channel
from podsteward.store.policies import MAX_POLICIES, PolicyRepository, StoredPolicy
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

_PLURALS = {"policies": ResourceType.POLICY, "schedulers": ResourceType.SCHEDULER, "channels": ResourceType.CHANNEL}
_LIMITS = {
    ResourceType.POLICY: MAX_POLICIES,
    ResourceType.SCHEDULER: MAX_SCHEDULERS,
    ResourceType.CHANNEL: MAX_CHANNELS,
}


@dataclass(frozen=True)
class Entry:
    title: str  # such as `policy/NAME`
    kind: str
    version: str
    state: str
    applyset: str = ""

    @property
    def resource_type(self) -> ResourceType:
        return ResourceType(self.title.partition("/")[0])

    @property
    def is_being_deleted(self) -> bool:
        return self.resource_type is ResourceType.SCHEDULER and self.state == "terminating"


@dataclass(frozen=True)
class Version(Entry):
    active: bool = False
    applied_at: str = ""
    author: Author = UNKNOWN


class StoredDocuments(Protocol):
    """The documents of one resource type. A method that changes something returns a line that says what."""

    def names(self) -> set[str]: ...

    def entries(self) -> list[Entry]: ...

    def versions(self, name: str) -> list[Version]:
        """Newest first."""

    def fetch(self, name: str, version: str | None) -> Json: ...

    def last_applied(self, name: str) -> Json:
        """What `apply` would find unchanged."""
        return self.fetch(name, None)

    def as_applied(self, document: Document[Any], stored: Json | None) -> Json:
        """The document's data, in a form that equals `stored` if applying it would change nothing."""

    def apply(self, document: Document[Any], author: Author, dry_run: bool) -> str: ...

    def delete(self, name: str) -> str: ...


class Catalog:
    def __init__(self, table: Table) -> None:
        self._types: Mapping[str, StoredDocuments] = {
            ResourceType.POLICY: _Policies(PolicyRepository(table)),
            ResourceType.SCHEDULER: _Schedulers(SchedulerRepository(table)),
            ResourceType.CHANNEL: _Channels(ChannelRepository(table)),
        }
        self.applysets = ApplysetRepository(table)

    def entries(self) -> list[Entry]:
        entries, applysets = (
            (one for documents in self._types.values() for one in documents.entries()),
            self.applysets.all(),
        )
        return [replace(entry, applyset=applysets.get(entry.title, "")) for entry in entries]

    def resolve(self, written: str) -> str:
        """The title that `TYPE/NAME` or a bare name stands for."""
        word, slash, name = written.partition("/")
        if slash and name and (resource_type := resource_type_named(word)):
            return f"{resource_type}/{name}"
        titles = [entry.title for entry in self.entries()]
        found = [title for title in titles if title.partition("/")[2] == written]
        if len(found) != 1:
            fix = f"write {' or '.join(found)}" if found else suggest(written, titles)
            raise BadInput(f"{quote(written)} does not name one stored document; {fix}")
        return found[0]

    def fetch(self, title: str, version: str | None = None) -> Json:
        documents, name = self._split(title)
        return documents.fetch(name, version)

    def last_applied(self, title: str) -> Json:
        documents, name = self._split(title)
        return documents.last_applied(name)

    def versions(self, title: str) -> list[Version]:
        documents, name = self._split(title)
        return documents.versions(name)

    def compare(self, document: Document[Any]) -> tuple[Json | None, Json]:
        """What is stored now, and what `apply` would store."""
        try:
            stored = self.fetch(document.title)
        except NotFound:
            stored = None
        return stored, self._types[document.kind.resource_type].as_applied(document, stored)

    def check_limits(self, documents: Sequence[Document[Any]]) -> None:
        """Raises BadInput if the stack cannot hold all the new documents, so that none of them is stored."""
        for plural, resource_type in _PLURALS.items():
            given = [document for document in documents if document.kind.resource_type is resource_type]
            stored = self._types[resource_type].names() if given else set()
            new, limit = [one for one in given if one.settings.name not in stored], _LIMITS[resource_type]
            if new and (total := len(stored) + len(new)) > limit:
                problem = f"a stack holds at most {limit} {plural}, and this would make {total}"
                raise BadInput(f"{new[-1].raw.source}: {problem}; delete some, or deploy another stack")

    def apply(self, document: Document[Any], author: Author = UNKNOWN, *, dry_run: bool = False) -> str:
        return self._types[document.kind.resource_type].apply(document, author, dry_run)

    def delete(self, titles: Sequence[str]) -> Iterator[str]:
        """Delete all of them, or none if one does not exist. Each line comes as soon as its document has gone."""
        stored = {entry.title: entry for entry in self.entries()}
        if missing := [f"there is no {title}; {suggest(title, stored)}" for title in titles if title not in stored]:
            raise BadInput(*missing)
        for title in dict.fromkeys(titles):
            documents, name = self._split(title)
            yield documents.delete(name)
            if applyset := stored[title].applyset:
                self.applysets.move(title, applyset, "")

    def _split(self, title: str) -> tuple[StoredDocuments, str]:
        resource_type, _, name = title.partition("/")
        return self._types[resource_type], name


def resource_type_named(word: str) -> ResourceType | None:
    return ({str(one): one for one in _PLURALS.values()} | _PLURALS).get(word.lower())


def _not_found(title: str, version: str | None = None) -> NotFound:
    return NotFound(f"there is no {title}{f' of version {version}' if version else ''}; see `podsteward get`")


def _conflict(what: str) -> TransientError:
    return TransientError(f"someone else has just changed the {what}; run `podsteward diff`, and apply again")


@dataclass(frozen=True)
class _Policies(StoredDocuments):
    policies: PolicyRepository

    def names(self) -> set[str]:
        return {stored.name for stored in self.policies.all()}

    def entries(self) -> list[Entry]:
        return list(map(self._entry, self.policies.all()))

    def _entry(self, stored: StoredPolicy) -> Entry:
        try:
            policy, kind = stored.load(), str(stored.data()["kind"])
            state = f"{'dry run, ' if policy.dry_run else ''}{policy.schedule.text}"
        except BadInput as error:
            kind, state = "", f"disabled: {error}"
        return Entry(f"policy/{stored.name}", kind, str(stored.revision), state)

    def versions(self, name: str) -> list[Version]:
        current, revisions = self.policies.get(name), self.policies.revisions(name)
        if not revisions:
            raise _not_found(f"policy/{name}")
        entries = []
        for old in reversed(revisions):
            active = bool(current and old.revision == current.revision)
            state = f"{old.applied_at}, active" if active else old.applied_at
            entry = f"policy/{name}", str(old.data()["kind"]), str(old.revision), state
            entries.append(Version(*entry, active=active, applied_at=old.applied_at, author=old.author))
        return entries

    def fetch(self, name: str, version: str | None) -> Json:
        if version:
            stored = next((old for old in self.policies.revisions(name) if str(old.revision) == version), None)
        else:
            stored = self.policies.get(name)
        if not stored:
            raise _not_found(f"policy/{name}", version)
        return stored.data()

    def as_applied(self, document: Document[Any], stored: Json | None) -> Json:
        return document.data

    def apply(self, document: Document[Any], author: Author, dry_run: bool) -> str:
        name = document.settings.name
        stored = self.policies.get(name)
        if stored and stored.holds(document.data):
            return f"policy {name}: unchanged at version {stored.revision}"
        if dry_run:
            return f"policy {name}: {'updated' if stored else 'created'}"
        if (revision := self.policies.put(name, stored, document.data, clock.now(), author)) is None:
            raise _conflict(f"policy {name}")
        return f"policy {name}: {'updated to' if stored else 'created as'} version {revision}"

    def delete(self, name: str) -> str:
        self.policies.delete(name)
        return f"policy {name}: deleted; `podsteward get policy/{name} --versions` still has its versions"


@dataclass(frozen=True)
class _Schedulers(StoredDocuments):
    schedulers: SchedulerRepository

    def names(self) -> set[str]:
        return set(self.schedulers.each())

    def entries(self) -> list[Entry]:
        return [Entry(f"scheduler/{one.name}", SCHEDULER.name, one.active, one.state) for one in self.schedulers.all()]

    def versions(self, name: str) -> list[Version]:
        record = self.schedulers.get(name).value
        return [
            Version(
                *(f"scheduler/{name}", SCHEDULER.name, old.version, "active" if old.version == record.active else ""),
                active=old.version == record.active,
                applied_at=show_time(old.created_at),
                author=Author(old.applied_by, old.note),
            )
            for old in reversed(record.versions)
        ]

    def last_applied(self, name: str) -> Json:
        record = self.schedulers.get(name).value
        return self.schedulers.document(record, record.candidate or record.version(record.active))

    def fetch(self, name: str, version: str | None) -> Json:
        record = self.schedulers.get(name).value
        return self.schedulers.document(record, record.version(version or record.active))

    def as_applied(self, document: Document[Any], stored: Json | None) -> Json:
        if not stored:
            return at_version(document.data, FIRST_VERSION)
        return at_version(in_stored_namespace(document, stored).data, stored["spec"]["version"])

    def apply(self, document: Document[Any], author: Author, dry_run: bool) -> str:
        return SchedulerEditor(self.schedulers, author=author).store(document, dry_run=dry_run).summary

    def delete(self, name: str) -> str:
        return SchedulerEditor(self.schedulers).delete(name).summary


@dataclass(frozen=True)
class _Channels(StoredDocuments):
    """Only a channel's present version is kept."""

    channels: ChannelRepository

    def names(self) -> set[str]:
        return set(self.channels.documents.each())

    def entries(self) -> list[Entry]:
        return [self._entry(name, stored) for name, stored in self.channels.documents.each().items()]

    def _entry(self, name: str, stored: Stored[StoredChannel] | UnknownFormat) -> Entry:
        channel = load_channel(name, stored)
        version = str(stored.value.revision) if isinstance(stored, Stored) else ""
        state = f"disabled: {channel}" if isinstance(channel, str) else channel.target
        return Entry(f"channel/{name}", CHANNEL.name, version, state)

    def versions(self, name: str) -> list[Version]:
        if not (stored := self.channels.documents.get(name)):
            raise _not_found(f"channel/{name}")
        channel = stored.value
        time, author = (
            show_time(channel.applied_at) if channel.applied_at else "",
            Author(channel.applied_by, channel.note),
        )
        return [Version(**vars(self._entry(name, stored)), active=True, applied_at=time, author=author)]

    def fetch(self, name: str, version: str | None) -> Json:
        stored = self.channels.documents.get(name)
        if not stored or version not in (None, str(stored.value.revision)):
            raise _not_found(f"channel/{name}", version)
        return stored.value.document

    def as_applied(self, document: Document[Any], stored: Json | None) -> Json:
        return document.data

    def apply(self, document: Document[Any], author: Author, dry_run: bool) -> str:
        name = document.settings.name
        stored = self.channels.documents.get(name)
        revision = stored.value.revision if stored else 0
        if stored and stored.value.document == document.data:
            return f"channel {name}: unchanged at version {revision}"
        if dry_run:
            return f"channel {name}: {'updated' if stored else 'created'}"
        if not self.channels.documents.swap(
            name, stored, StoredChannel(revision + 1, document.data, clock.now(), *author)
        ):
            raise _conflict(f"channel {name}")
        return f"channel {name}: {'updated to' if stored else 'created as'} version {revision + 1}"

    def delete(self, name: str) -> str:
        self.channels.documents.delete_all([name])
        return f"channel {name}: deleted"
