"""Loads the documents that a function works from, which decide the Kubernetes permissions that it needs."""

from collections.abc import Iterator, Mapping, Sequence

from podsteward.admin.doctor.findings import Finding, Hop, Severity
from podsteward.admin.doctor.needs import FunctionNeeds
from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.documents.pod_reaper.policy import OFF, load_environment_policy
from podsteward.model.errors import BadInput
from podsteward.model.text import clip, count
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.store.policies import PolicyRepository
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository


class DocumentChecks:
    def __init__(self, table: Table, granted: tuple[str, ...], needs: FunctionNeeds) -> None:
        self._policies, self._schedulers = PolicyRepository(table), SchedulerRepository(table)
        self._granted = granted
        self._needs = needs
        self.policies: list[Policy] = []  # those that can run
        self.room_namespaces: set[str] = set()
        self.has_schedulers = False
        self.knows_environment = False
        self.knows_stored = False

    def load_environment(self, variables: Mapping[str, str]) -> str | list[Finding]:
        policy = load_environment_policy(variables)
        self.knows_environment = True
        if not policy:
            return OFF
        return list(self._add_policy(policy, Hop.ENVIRONMENT_POLICY)) or "the reaper's variables make a valid policy"

    def load_stored(self, scheduler_names: Sequence[str] | None) -> list[Finding]:
        if not self._needs.lists_schedulers and scheduler_names is None:
            why = 'this function may not list schedulers: use `podsteward doctor`, or add "schedulers": ["NAME"]'
            return [Finding(Hop.DOCUMENTS, Severity.SKIPPED, why)]
        found = [*self._load_schedulers(scheduler_names or ())] if self._needs.for_rooms else []
        self.has_schedulers = bool(self.room_namespaces or scheduler_names)  # the reaper may not read them
        found += self._load_policies() if self._needs.for_every_policy else ()
        self.knows_stored = True
        return found

    def _load_policies(self) -> Iterator[Finding]:
        loaded = self._policies.load_all()
        for name, problem in loaded.broken.items():
            fix = f"apply the policy again with `podsteward apply -f FILE`, or run `podsteward delete policy/{name}`"
            yield Finding(Hop.DOCUMENTS, Severity.FAILED, clip(f"policy/{name} does not load: {problem}", 1000), fix)
        for policy in loaded.policies:
            yield from self._add_policy(policy, Hop.DOCUMENTS)
        yield Finding(Hop.DOCUMENTS, Severity.OK, f"{count(len(loaded.policies), 'policy document')} loaded")

    def _add_policy(self, policy: Policy, hop: Hop) -> Iterator[Finding]:
        if why := policy.why_not_granted(self._granted):
            detail = f"policy/{policy.name} never runs: {why}"
            yield Finding(hop, Severity.FAILED, detail, "clear WatchNamespaces, or change or delete the policy")
        else:
            self.policies.append(policy)

    def _load_schedulers(self, names: Sequence[str]) -> Iterator[Finding]:
        loaded = 0
        records = self._schedulers.each() if self._needs.lists_schedulers else {one: self._find(one) for one in names}
        for name, record in records.items():
            if isinstance(record, UnknownFormat):
                yield _broken(name, record, f"upgrade podsteward, or delete the table's item scheduler/{name}")
            elif record and not record.value.deleted:
                try:
                    self.room_namespaces.add(self._schedulers.load_active(record.value).namespace)
                    loaded += 1
                except BadInput as error:
                    yield _broken(name, error, "apply the scheduler again with `podsteward apply -f FILE`")
        yield Finding(Hop.DOCUMENTS, Severity.OK, f"{count(loaded, 'scheduler')} loaded")

    def _find(self, name: str) -> Stored[SchedulerRecord] | UnknownFormat | None:
        try:
            return self._schedulers.find(name)
        except UnknownFormat as error:
            return error


def _broken(name: str, error: Exception, fix: str) -> Finding:
    return Finding(Hop.DOCUMENTS, Severity.FAILED, clip(f"scheduler/{name} does not load: {error}", 1000), fix)
