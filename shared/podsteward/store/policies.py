"""Stored policies: the current revision of each, and all earlier ones.

A policy gets a UID when it is created, and keeps it through updates. All that is remembered about a policy names that
UID, so a policy that is deleted and applied again starts afresh.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any
from uuid import uuid4

from podsteward.clients.aws.dynamodb import Item, Table, UnknownFormat, check_format
from podsteward.documents.kinds import load_policy
from podsteward.documents.numbers import read_as_text, typed_as
from podsteward.documents.parsing import RawDocument, show_path
from podsteward.documents.policy_blocks import fingerprint_of
from podsteward.model.authors import UNKNOWN, Author
from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput
from podsteward.rules.reaper.policy import Policy
from podsteward.store import keys

FORMAT = 1
MAX_POLICIES = 500  # the last run of each must fit one DynamoDB item
MAX_WARNINGS = 10


class StoredPolicy:
    """Its body is opened only on demand, so that one damaged item cannot hide the others."""

    def __init__(self, item: Item) -> None:
        self.item = item
        self.name = str(item.get("name", item["sk"]))
        self.uid = str(item.get("policyUid", ""))  # if it has none, its state has an empty UID too
        self.revision: int = item.get("revision", 0)
        self.applied_at = str(item.get("appliedAt", ""))
        self.author = Author(str(item.get("appliedBy", "")), str(item.get("note", "")))

    def data(self) -> dict[str, Any]:
        try:
            return dict(json.loads(check_format(self.item, FORMAT)["body"]))
        except (ValueError, KeyError, TypeError) as error:
            raise UnknownFormat(f"the stored policy {self.name} is damaged; apply it again") from error

    def holds(self, data: dict[str, Any]) -> bool:
        try:
            return self.data() == data
        except UnknownFormat:
            return False

    def load(self) -> Policy:
        """Raises BadInput if it does not load."""
        try:
            stored = self.data()
        except UnknownFormat as error:
            raise BadInput(str(error)) from error
        # `apply` stores text as text. A number in its place was stored by a release that kept only the value.
        data = json.loads(
            self.item["body"],
            parse_int=lambda text: typed_as(text, int(text)),
            parse_float=lambda text: typed_as(text, float(text)),
        )
        policy = load_policy(RawDocument(f"stored policy {self.name}", data))
        lost = [
            f"{show_path(path)}: is stored as the number {text}, which may not be what your file says "
            "(012 became 10, and 1.10 became 1.1); apply the original file again"
            for path, text in islice(read_as_text(data), MAX_WARNINGS)
        ]
        return replace(
            policy,
            uid=self.uid,
            revision=self.revision,
            fingerprint=fingerprint_of(stored),  # with its numbers, or an upgrade would start its runDuration anew
            warnings=(*lost, *policy.warnings),
            lost_text=tuple(lost),
        )


@dataclass
class LoadedPolicies:
    policies: list[Policy] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)  # each policy that does not load, and why


class PolicyRepository:
    def __init__(self, table: Table) -> None:
        self._table = table

    def all(self) -> list[StoredPolicy]:
        return [StoredPolicy(item) for item in self._table.query(keys.POLICIES)]

    def load_all(self) -> LoadedPolicies:
        """A policy that does not load disables only itself."""
        loaded = LoadedPolicies()
        for stored in self.all():
            try:
                loaded.policies.append(stored.load())
            except BadInput as error:
                loaded.broken[stored.name] = str(error)
        return loaded

    def get(self, name: str) -> StoredPolicy | None:
        item = self._table.get(keys.POLICIES, name)
        return StoredPolicy(item) if item else None

    def revisions(self, name: str) -> list[StoredPolicy]:
        """Oldest first. They outlive a delete, so that it can be undone."""
        return [StoredPolicy(item) for item in self._table.query(keys.policy_revisions(name))]

    def put(
        self, name: str, seen: StoredPolicy | None, data: dict[str, Any], now: datetime, author: Author = UNKNOWN
    ) -> int | None:
        """Store the next revision and return its number, or None if another writer was first."""
        newest = next(self._table.query(keys.policy_revisions(name), newest_first=True), {})
        revision = int(newest.get("revision", 0)) + 1
        fields = {
            "formatVersion": FORMAT,
            "name": name,
            "policyUid": seen.uid if seen else uuid4().hex,
            "revision": revision,
            "appliedAt": show_time(now),
            "appliedBy": author.arn,
            "note": author.note,
            "body": json.dumps(data, separators=(",", ":")),
        }
        archived = {"pk": keys.policy_revisions(name), "sk": keys.revision(revision), **fields}
        current = {"pk": keys.POLICIES, "sk": name, **fields}
        # A concurrent update takes the revision's number. A concurrent delete must not be undone under the old UID.
        same_policy = "attribute_exists(pk) AND (attribute_not_exists(policyUid) OR policyUid = :uid)"
        as_seen = same_policy if seen else "attribute_not_exists(pk)"
        writes = [
            (archived, "attribute_not_exists(pk)", None),
            (current, as_seen, {":uid": seen.uid} if seen else None),
        ]
        return revision if self._table.put_together(writes) else None

    def delete(self, name: str) -> None:
        self._table.delete(keys.POLICIES, name)
