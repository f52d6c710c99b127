"""The scheduler `arena` in the sandbox, driven through the real handlers."""

from datetime import UTC, datetime, timedelta

from podsteward.admin.deployment import Deployment
from podsteward.fleet.schedulers import SchedulerEditor, SchedulerOperations
from podsteward.rules.rooms.manifests import status_patch
from podsteward.runtime import clock
from podsteward.store.fleets import FleetRepository
from podsteward.store.leases import LeaseRepository
from podsteward.store.operations import OperationRepository
from podsteward.store.schedulers import SchedulerRepository
from tests.support.rooms import document


class Arena:
    def __init__(self, sandbox, monkeypatch):
        self.sandbox, self.kube = sandbox, sandbox.kube
        self._ahead = timedelta()
        monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + self._ahead)
        sandbox.grant_rooms("arena")
        self.table = table = Deployment(sandbox.stack.name).table
        self.schedulers = SchedulerRepository(table)
        self.editor = SchedulerEditor(self.schedulers)
        self.operations = SchedulerOperations(self.schedulers, OperationRepository(table), LeaseRepository(table))

    def record(self, name="arena"):
        return self.schedulers.get(name).value

    def status(self, name="arena"):
        return FleetRepository(self.table).status(self.record(name))

    def skip(self, seconds):
        """Move podsteward's clock on; the cluster's stays."""
        self._ahead += timedelta(seconds=seconds)

    def apply(self, image="game:1", **settings):
        usual = {"roomsReplicas": 2, "maxSurge": "100%", "readiness": "probe", "timeouts": {"startup": "1h"}}
        return self.sandbox.invoke("health_controller", {"apply": document(image, **usual | settings)})

    def plan(self, **event):
        """One cycle's report. Its operation stays in the queue."""
        return self.sandbox.invoke("health_controller", {"scheduler": "arena", **event})["schedulers"][0]

    def cycle(self):
        """One cycle's report, once its operation is done and the pods have started or gone."""
        report = self.plan()
        self.execute()
        return report

    def execute(self):
        assert not any(delivery.failed for delivery in self.sandbox.drain())
        # Not `settle`: Kubernetes does not recount a PDB when a room's new label takes it out of the selector.
        self.kube.wait_until(lambda: all("containerStatuses" in pod["status"] for pod in self._staying()))

    def _staying(self):
        return [pod for pod in self.kube.list("Pod", "arena") if "deletionTimestamp" not in pod["metadata"]]

    def converge(self):
        """Cycle until one has nothing to do. Returns each cycle's report."""
        reports = [self.cycle()]
        while reports[-1]["operation"] or reports[-1].get("validation"):
            reports.append(self.cycle())
            assert len(reports) < 20, reports
        return reports

    def rooms(self, version=""):
        labels = f"podsteward/version={version}" if version else "podsteward/version"
        return self.kube.names("Pod", "arena", labels=labels)

    def mark(self, room, status):
        self.kube.patch("Pod", room, "arena", status_patch(status, clock.now()))


def only_the_validation_room_works(pod):
    labels = pod["metadata"]["labels"]
    works = labels["podsteward/version"] == "v1.0.0" or "podsteward/validation" in labels
    return "ready" if works else "crash-loop"
