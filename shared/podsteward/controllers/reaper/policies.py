"""The policies that a stack has: the stored ones, and the one in its environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from podsteward.clients.aws.dynamodb import UnknownFormat
from podsteward.documents.kinds import load_policy
from podsteward.documents.parsing import RawDocument
from podsteward.documents.pod_reaper.policy import OFF, load_environment_policy
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY, Policy
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.logging import log
from podsteward.store.policies import PolicyRepository, StoredPolicy


@dataclass
class Loaded:
    policies: list[Policy] = field(default_factory=list)
    revisions: dict[str, int] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # a policy that fails to load disables only itself

    def only(self, name: str | None) -> "Loaded":
        names = [*(policy.name for policy in self.policies), *self.broken]
        if name is None:
            return self
        if name not in names:
            fix = OFF if name == ENVIRONMENT_POLICY else suggest(name, names)
            raise BadInput(f"event: policy: there is no policy {quote(name)}; {fix}")
        broken = {name: self.broken[name]} if name in self.broken else {}
        return Loaded([policy for policy in self.policies if policy.name == name], self.revisions, broken)


def open_policy(stored: StoredPolicy) -> Policy:
    """Raises BadInput if it does not load."""
    try:
        return load_policy(RawDocument(f"stored policy {stored.name}", stored.data()))
    except UnknownFormat as error:
        raise BadInput(str(error)) from error


def load_stored(stack: Stack) -> Loaded:
    loaded = Loaded()
    for stored in PolicyRepository(stack.table).all():
        try:
            loaded.policies.append(open_policy(stored))
            loaded.revisions[stored.name] = stored.revision
        except BadInput as error:
            loaded.broken[stored.name] = str(error)
    return loaded


def environment_policy(environment: Mapping[str, str]) -> Policy | None:
    """Invalid settings fail the invocation, before anything is read."""
    try:
        return load_environment_policy(environment)
    except BadInput as error:
        log.error("invalid settings: no pod was read", errors=error.problems)
        raise
