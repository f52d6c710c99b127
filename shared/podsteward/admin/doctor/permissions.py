"""Loads a function's documents, asks the cluster about each permission that they need, and says how to grant it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from podsteward.admin.doctor.findings import Finding, Hop, Severity
from podsteward.admin.doctor.needs import NEEDS, WATCH_PODS, FunctionNeeds, Permissions, permissions_for
from podsteward.clients.aws.dynamodb import Table, UnknownFormat
from podsteward.clients.kube.connection import CONCURRENCY
from podsteward.clients.kube.probes import ApiServer, Permission
from podsteward.documents.pod_reaper.policy import OFF, load_environment_policy
from podsteward.model.errors import BadInput
from podsteward.model.kinds import CLUSTER_SCOPED, CONFIG_MAPS
from podsteward.model.text import clip, count
from podsteward.rules.reaper.policy import Policy
from podsteward.rules.rooms.versions import SchedulerRecord
from podsteward.runtime.settings import StackSettings
from podsteward.store.policies import PolicyRepository
from podsteward.store.records import Stored
from podsteward.store.schedulers import SchedulerRepository

WHOLE_CLUSTER = ""
Denied = dict[Permission, list[str]]  # and in which namespaces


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


class PermissionChecks:
    def __init__(self, server: ApiServer, settings: StackSettings, function: str, documents: DocumentChecks) -> None:
        self._server = server
        self._settings = settings
        self._function = function
        self._needs = NEEDS[function]
        self._documents = documents

    def findings(self) -> list[Finding]:
        found = [*self._for_reaping()] if self._needs.for_every_policy else []
        found += self._for_rooms() if self._needs.for_rooms else ()
        if not self._documents.knows_stored:
            unknown = "the rights that stored documents need are unknown"
            found.append(Finding(Hop.PERMISSIONS, Severity.SKIPPED, unknown))
        return found

    def _for_reaping(self) -> Iterator[Finding]:
        documents, needs, watched = self._documents, self._needs, self._settings.namespaces
        asked = {policy.name: permissions_for(policy, self._function) for policy in documents.policies}
        needed = needs.for_every_policy.union(*asked.values())
        denied = self._denied(needed | needs.for_some_policies, watched or [WHOLE_CLUSTER])
        missing = {permission: places for permission, places in denied.items() if permission in needed}
        if not missing:
            yield Finding(Hop.PERMISSIONS, Severity.OK, f"may reap {_where(watched or [WHOLE_CLUSTER])}")
            if denied and not documents.knows_environment:
                unknown = f"may not {_describe(denied)}; whether the reaper's variables need that is unknown"
                yield Finding(Hop.PERMISSIONS, Severity.SKIPPED, unknown)
            return
        only_rooms = documents.has_schedulers and documents.knows_environment and not documents.policies
        needed_by = [f"policy/{name}" for name, wanted in sorted(asked.items()) if wanted & missing.keys()]
        why = "; no policy needs that yet" if only_rooms else f"; needed by {', '.join(needed_by)}" if needed_by else ""
        status = Severity.WARNING if only_rooms else Severity.FAILED
        yield Finding(Hop.PERMISSIONS, status, f"may not {_describe(missing)}{why}", self._reaping_fix(missing))

    def _reaping_fix(self, missing: Collection[Permission]) -> str:
        options = ["--config-maps"] if any(one.resource == CONFIG_MAPS.plural for one in missing) else []
        if not (watched := self._settings.namespaces):
            command = rbac_command(self._settings, *options)
            return f"{command}; or, if you granted only some namespaces, set WatchNamespaces to them"
        options += ["--cluster-reads"] if any(one.resource in CLUSTER_SCOPED for one in missing) else []
        return rbac_command(self._settings, *(f"-n {namespace}" for namespace in watched), *options)

    def _for_rooms(self) -> Iterator[Finding]:
        namespaces = sorted(self._documents.room_namespaces)
        denied = self._denied(self._needs.for_rooms, namespaces) if namespaces else {}
        for namespace in namespaces:
            here = {namespace, WHOLE_CLUSTER}
            missing = {one: shared for one, places in denied.items() if (shared := [*here & set(places)])}
            if missing:
                fix = f"{rbac_command(self._settings, f'--rooms {namespace}')}; the namespace must exist"
                if missing.keys() == WATCH_PODS:
                    detail = f"may not {_describe(missing)}, so each cycle lists all rooms again"
                    yield Finding(Hop.PERMISSIONS, Severity.WARNING, detail, fix)
                else:
                    yield Finding(Hop.PERMISSIONS, Severity.FAILED, f"may not {_describe(missing)}", fix)
            else:
                yield Finding(Hop.PERMISSIONS, Severity.OK, f"may run rooms in {namespace}")
        if not namespaces and self._documents.knows_stored:
            yield Finding(Hop.PERMISSIONS, Severity.OK, "no scheduler is stored, so rooms need no rights yet")

    def _denied(self, permissions: Permissions, namespaces: Sequence[str]) -> Denied:
        questions = [
            (permission, namespace)
            for permission in sorted(permissions)
            for namespace in ([WHOLE_CLUSTER] if permission.resource in CLUSTER_SCOPED else namespaces)
        ]
        denied: Denied = {}
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            answers = pool.map(lambda question: self._server.allows(*question), questions)
            for (permission, namespace), allowed in zip(questions, answers, strict=True):
                if not allowed:
                    denied.setdefault(permission, []).append(namespace)
        return denied


def rbac_command(settings: StackSettings, *options: str) -> str:
    return f"run `{' '.join(['podsteward rbac --stack', settings.name, *options])} | kubectl apply -f -`"


def _describe(denied: Denied) -> str:
    by_place: dict[str, list[str]] = {}
    for permission, namespaces in denied.items():
        by_place.setdefault(_where(namespaces), []).append(str(permission))
    return ", nor ".join(f"{', '.join(permissions)} {place}" for place, permissions in by_place.items())


def _where(namespaces: Sequence[str]) -> str:
    return "across the cluster" if WHOLE_CLUSTER in namespaces else f"in {', '.join(namespaces)}"
