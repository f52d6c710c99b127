"""A real etcd, API server, controller manager and scheduler, on loopback."""

import json
import secrets
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from podsteward.model.errors import ExternalError
from podsteward.sandbox.binaries import PROGRAMS, control_plane_binaries
from podsteward.sandbox.kube import Kube, wait_until
from podsteward.sandbox.processes import Processes, end, free_ports

# Without the node lifecycle controller, made-up nodes stay Ready.
_CONTROLLERS = "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,resourcequota"
# These admission plugins depend on controllers that do not run here.
_ADMISSION_OFF = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}],
}
_START_ATTEMPTS = 3


class Certificates(NamedTuple):
    authority: Path
    server: Path
    server_key: Path


def write_certificates(folder: Path) -> Certificates:
    """The certificates lack key identifiers, like those of old EKS clusters. Python 3.13 rejects that by default."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def issue(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=sandbox"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + timedelta(days=365),
        ).add_extension(extension, critical=False)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    paths = Certificates(folder / "ca.crt", folder / "server.crt", folder / "server.key")
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    paths.authority.write_bytes(issue("sandbox", authority_key, x509.BasicConstraints(ca=True, path_length=None)))
    paths.server.write_bytes(issue("kube-apiserver", server_key, loopback))
    paths.server_key.write_bytes(
        server_key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
    return paths


class ControlPlane:
    def __init__(self, processes: Processes, *, webhook_url: str, controllers: bool, audit: bool) -> None:
        self._processes = processes
        self._binaries = control_plane_binaries(PROGRAMS if controllers else PROGRAMS[:2])
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.certificates = write_certificates(processes.folder)
        self.token = secrets.token_hex(16)
        self.audit_log = processes.log("audit") if audit else None
        self._start_api_server(webhook_url)
        cluster = {"server": self.url, "certificate-authority": str(self.certificates.authority)}
        self.kubeconfig = self._write("kubeconfig", _kubeconfig(cluster, {"token": self.token}))
        if controllers:
            client = {"kubeconfig": self.kubeconfig, "kube-api-qps": 500, "kube-api-burst": 1000}
            standalone = client | {"secure-port": 0, "leader-elect": "false"}
            self._run("kube-controller-manager", standalone | {"controllers": _CONTROLLERS})
            self._run("kube-scheduler", standalone)

    def check(self) -> None:
        """Raise, with the end of its log, if a program has stopped."""
        for program, child in self._running.items():
            if child.poll() is not None:
                log_tail = self._processes.log(program).read_text(errors="replace")[-1500:]
                raise ExternalError(f"{program} stopped with status {child.returncode}:\n{log_tail}")

    def _start_api_server(self, webhook_url: str) -> None:
        # Retry, since another process may take a free port before the program binds it.
        for attempt in range(1, _START_ATTEMPTS + 1):
            client_port, peer_port, port = free_ports(3)
            etcd_url = f"http://127.0.0.1:{client_port}"
            self.url = f"https://127.0.0.1:{port}"
            self.kube = Kube(self.url, self.token, self.certificates.authority, self._processes.folder / "discovery")
            self._run("etcd", _etcd_flags(f"etcd-{attempt}", etcd_url, f"http://127.0.0.1:{peer_port}"))
            self._run("kube-apiserver", self._api_server_flags(port, etcd_url, webhook_url))
            try:
                wait_until(self._is_ready, "the API server to start", timeout=120)
                return
            except ExternalError:
                for child in self._running.values():
                    end(child)
                if attempt == _START_ATTEMPTS:
                    raise

    def _is_ready(self) -> bool:
        self.check()
        return self.kube.is_ready() and self.kube.find("Namespace", "default") is not None

    def _api_server_flags(self, port: int, etcd_url: str, webhook_url: str) -> dict[str, object]:
        tokens = self._processes.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        flags: dict[str, object] = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": self.certificates.server,
            "tls-private-key-file": self.certificates.server_key,
            "service-account-issuer": "sandbox",
            "service-account-key-file": self.certificates.server_key,
            "service-account-signing-key-file": self.certificates.server_key,
            "token-auth-file": tokens,
            "authentication-token-webhook-config-file": self._write(
                "webhook", _kubeconfig({"server": webhook_url}, {})
            ),
            "authentication-token-webhook-version": "v1",
            "authentication-token-webhook-cache-ttl": "0s",
            "authorization-mode": "RBAC",
            "disable-admission-plugins": _ADMISSION_OFF,
        }
        if self.audit_log:
            flags["audit-policy-file"] = self._write("audit-policy", _AUDIT_POLICY)
            flags["audit-log-path"] = self.audit_log
        return flags

    def _run(self, program: str, flags: dict[str, object]) -> None:
        command = [str(self._binaries / program), *(f"--{flag}={value}" for flag, value in flags.items())]
        self._running[program] = self._processes.start(program, command, env={})

    def _write(self, name: str, document: dict[str, Any]) -> Path:
        path = self._processes.folder / name
        path.write_text(json.dumps(document, indent=2))
        return path


def _etcd_flags(folder: str, client_url: str, peer_url: str) -> dict[str, object]:
    return {
        "data-dir": folder,
        "listen-client-urls": client_url,
        "advertise-client-urls": client_url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
        "heartbeat-interval": 20,  # so that the single member elects itself sooner
        "election-timeout": 200,
        "quota-backend-bytes": 8 * 2**30,
        "unsafe-no-fsync": "true",
    }


def _kubeconfig(cluster: dict[str, str], user: dict[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
