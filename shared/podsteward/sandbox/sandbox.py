"""The deployed stack on one machine: a real control plane, moto for AWS, and the handlers of template.yaml."""

import base64
import io
import itertools
import json
import os
import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from podsteward.model.errors import ExternalError
from podsteward.sandbox import builders, cluster
from podsteward.sandbox.authenticator import Authenticator
from podsteward.sandbox.aws_server import AwsServer
from podsteward.sandbox.control_plane import ControlPlane
from podsteward.sandbox.functions import ExecutionEnvironment, invoke_in_process, parse_logs
from podsteward.sandbox.gateway import Gateway
from podsteward.sandbox.kube import Object, wait_until
from podsteward.sandbox.kubelet import Kubelet
from podsteward.sandbox.processes import Processes
from podsteward.sandbox.queues import Delivery, EventSource, Record
from podsteward.stack import rbac
from podsteward.stack.files import DEFAULT_STACK
from podsteward.stack.template import Stack

Variables = Mapping[str, str] | None

_MAX_DRAIN_ROUNDS = 1000
# These are set so that no document makes the sandbox dial another address.
_HOST_LISTS = ("WEBHOOK_HOSTS", "PROMETHEUS_HOSTS", "FORWARDER_HOSTS")
_accounts = itertools.count(123456789012)  # moto's state is per process, so each sandbox takes an account


class Sandbox:
    """Use it as a context manager. docs/sandbox.md is the guide."""

    def __init__(
        self,
        parameters: Variables = None,
        *,
        stack_name: str = DEFAULT_STACK,
        controllers: bool = True,
        audit: bool = False,
        api_port: int = 0,
    ) -> None:
        """Without `controllers` there is no scheduler and no kubelet either: pods stay as they are written."""
        self._parameters = {"ClusterName": "sandbox", **(parameters or {})}
        self._controllers, self._audit, self._api_port = controllers, audit, api_port
        self._deploy = partial(Stack, name=stack_name, account=str(next(_accounts)))
        self.stack = self._deploy(self._parameters)
        self._cleanup = ExitStack()
        self._output = io.StringIO()
        self._idle: defaultdict[str, list[ExecutionEnvironment]] = defaultdict(list)
        self._busy: set[ExecutionEnvironment] = set()
        self._containers: list[ExecutionEnvironment] = []
        self._node_versions: set[str] = set()
        self._namespace_numbers = itertools.count(1)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.processes = Processes()
            cleanup.callback(self.processes.close)
            self.authenticator = Authenticator(lambda: self.stack)
            self.aws = AwsServer(lambda: self.stack, self.authenticator, self.invoke_warm)
            cleanup.callback(self.aws.close)
            self.api = Gateway(lambda: self.stack, self.invoke_warm, self._api_port)
            cleanup.callback(self.api.close)
            self._deploy = partial(self._deploy, endpoint=self.aws.url, api_endpoint=self.api.url)
            self.control_plane = ControlPlane(
                self.processes, webhook_url=self.aws.webhook_url, controllers=self._controllers, audit=self._audit
            )
            self.kube, self.kubeconfig = self.control_plane.kube, self.control_plane.kubeconfig
            self.kubelet = Kubelet(self.kube)
            cleanup.callback(self.kubelet.stop)
            if self._controllers:
                self.kubelet.start()
            self.reset()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def reset(self) -> None:
        """Return to a fresh deploy on an empty cluster."""
        self.control_plane.check()
        while self._containers:
            self._containers.pop().close()
        self.kubelet.reset()
        cluster.wipe(self.kube)
        self._node_versions = cluster.restore_nodes(self.kube, self._node_versions)
        self.set_rbac(rbac.manifests(self.stack.name))
        self.stack = self._deploy(self._parameters)
        self.aws.reset()
        self.aws.cluster = self._cluster_description()
        self.authenticator.refusals.clear()
        self.authenticator.revoked.clear()
        self.logs()

    def configure(self, **parameters: str) -> None:
        """Change stack parameters, as another `sam deploy` would."""
        self.stack = self._deploy(self.stack.parameters | parameters)
        self.aws.create_resources()

    # The cluster

    def namespace(self, name: str = "", *, labels: Variables = None) -> str:
        """Make a namespace, by default under a name that this sandbox has never used."""
        manifest = builders.manifest("Namespace", name or f"test-{next(self._namespace_numbers)}")
        manifest["metadata"]["labels"] = dict(labels or {})
        return str(self.kube.apply(manifest)["metadata"]["name"])

    def grant_rooms(self, namespace: str) -> str:
        """Let the stack run rooms in the namespace, and create it if it is missing."""
        if not self.kube.find("Namespace", namespace):
            self.namespace(namespace)
        cluster.apply_rbac(self.kube, rbac.manifests(self.stack.name, rooms=[namespace]))
        return namespace

    def set_rbac(self, manifests: Sequence[Object]) -> None:
        """Replace the stack's cluster-wide RBAC with these manifests."""
        cluster.replace_cluster_rbac(self.kube, manifests)

    def run(self, *manifests: Object) -> None:
        """Create the objects, and wait for the cluster to settle."""
        for manifest in manifests:
            self.kube.create(manifest)
        self.settle()

    def settle(self, namespace: str = "", *, timeout: float = 60) -> None:
        """Wait until workloads have their pods, pods their status, and PDBs their counts. Release held pods first."""
        if self._controllers:
            wait_until(lambda: cluster.is_settled(self.kube, namespace), "the cluster to settle", timeout=timeout)

    def audit_events(self) -> list[Object]:
        """The functions' requests to the API server since the start. A user's name is its function's key."""
        if not self.control_plane.audit_log:
            raise ExternalError("the audit log is off: use Sandbox(audit=True)")
        events = map(json.loads, self.control_plane.audit_log.read_text().split("\n")[:-1])
        return [event for event in events if event["user"].get("username") in self.stack.functions]

    # AWS

    @property
    def operator_env(self) -> dict[str, str]:
        """A whole environment in which the CLI, the AWS CLI and kubectl reach this sandbox."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        own = {"KUBECONFIG": str(self.kubeconfig), "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        own["PROMETHEUS_HOSTS"] = "127.0.0.1"
        return inherited | own | self.aws.variables("operator")

    def client(self, service: str) -> Any:
        """A boto3 client whose calls are neither recorded nor intercepted."""
        return self.aws.client(service)

    # Functions

    def environment(self, function: str, env: Variables = None) -> dict[str, str]:
        """The variables that Lambda and the template give a function. None is inherited from this process."""
        definition = self.stack.functions[function]
        return {
            "PATH": os.defpath,
            "LANG": "C.UTF-8",
            "AWS_LAMBDA_FUNCTION_NAME": definition.name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(definition.memory),
            **self.aws.variables(function),
            **definition.environment,
            **{name: "127.0.0.1" for name in _HOST_LISTS if name in definition.environment},
            **(env or {}),
        }

    def invoke(
        self, function: str, event: object = None, *, env: Variables = None, timeout: float | None = None
    ) -> Any:
        """Run a handler in this process. `timeout` only sets the time that its context says is left."""
        definition, environment = self.stack.functions[function], self.environment(function, env)
        return invoke_in_process(definition, {} if event is None else event, environment, timeout, self._output)

    def logs(self) -> list[dict[str, Any]]:
        """What `invoke` and `drain` have logged since this was last called."""
        written, self._output = self._output, io.StringIO()
        return parse_logs(written.getvalue())

    def container(
        self,
        function: str,
        *,
        env: Variables = None,
        python: Path | None = None,
        code: Path | None = None,
        path: Sequence[Path] | None = None,
    ) -> ExecutionEnvironment:
        """A new warm handler in a child process, which lasts until it is closed or the sandbox is reset."""
        definition, environment = self.stack.functions[function], self.environment(function, env)
        container = ExecutionEnvironment(self.processes, definition, environment, python=python, code=code, path=path)
        self._containers.append(container)
        return container

    def invoke_warm(self, function: str, event: object) -> Any:
        """Lambda's Invoke: use an idle container if it is still current, or else start one."""
        environment = self.environment(function)
        try:
            container = self._idle[function].pop()
            current = (container.function, container.environment) == (self.stack.functions[function], environment)
            if not current or not container.alive:
                container.close()
                return self.invoke_warm(function, event)
        except IndexError:
            container = ExecutionEnvironment(self.processes, self.stack.functions[function], environment)
        self._busy.add(container)
        try:
            return container.invoke(event)
        finally:
            self._busy.discard(container)
            self._idle[function].append(container)

    def stop_invocations(self) -> None:
        """End every `invoke_warm` that is under way."""
        for container in list(self._busy):
            container.close()

    # Queues

    def queue(self, function: str) -> EventSource:
        """The queue that feeds this function."""
        return self._event_sources()[function]

    def receive(self, function: str) -> list[Record]:
        return self.queue(function).receive()

    def deliver(
        self, function: str, records: list[Record], *, env: Variables = None, acknowledge: bool = True
    ) -> Delivery:
        invoke = partial(self.invoke, function, env=env)
        delivery = self.queue(function).deliver(records, invoke, acknowledge=acknowledge)
        if delivery.error:
            traceback.print_exception(delivery.error)
        return delivery

    def drain(self, *, env: Variables = None, retry: bool = True) -> list[Delivery]:
        """Run asynchronous invocations and deliver messages until none is left.

        With `retry`, a failed message comes again at once, until it succeeds or SQS moves it to the dead letters.
        """
        deliveries: list[Delivery] = []
        sources = self._event_sources().values()
        for _ in range(_MAX_DRAIN_ROUNDS):
            while self.aws.queued_invocations:
                self.invoke(*self.aws.queued_invocations.pop(0), env=env)
            batches = [(source, records) for source in sources if (records := source.receive())]
            if not batches:
                return deliveries
            for source, records in batches:
                deliveries.append(self.deliver(source.function, records, env=env))
                for record in deliveries[-1].failed if retry else ():
                    source.release(record)
        raise ExternalError(f"the queues are not empty after {_MAX_DRAIN_ROUNDS} rounds")

    def _event_sources(self) -> dict[str, EventSource]:
        return {
            function.key: EventSource(self.client("sqs"), self.stack, function.key, event["Properties"])
            for function in self.stack.functions.values()
            for event in function.events
            if event["Type"] == "SQS"
        }

    def _cluster_description(self) -> dict[str, Any]:
        name = self.stack.parameters["ClusterName"]
        authority = base64.b64encode(self.control_plane.certificates.authority.read_bytes()).decode()
        return {
            "name": name,
            "arn": f"arn:aws:eks:{self.stack.region}:{self.stack.account}:cluster/{name}",
            "status": "ACTIVE",
            "endpoint": self.control_plane.url,
            "certificateAuthority": {"data": authority},
            "accessConfig": {"authenticationMode": "API"},
            "resourcesVpcConfig": {
                "endpointPublicAccess": True,
                "endpointPrivateAccess": False,
                "publicAccessCidrs": ["0.0.0.0/0"],
                "clusterSecurityGroupId": "sg-0123456789abcdef0",
            },
        }
