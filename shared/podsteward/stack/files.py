"""Where the template, the handlers and the RBAC are: in a checkout, or bundled in the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_BUNDLE = _PACKAGE / "_bundle"  # filled by the wheel build: see pyproject.toml

ROOT = _BUNDLE if _BUNDLE.is_dir() else _PACKAGE.parent.parent
TEMPLATE = ROOT / "template.yaml"
REAPER_RBAC = ROOT / "k8s" / "reaper.yaml"
ROOMS_RBAC = ROOT / "k8s" / "rooms" / "grant.yaml"
EXPRESSION_RBAC = ROOT / "k8s" / "expressions" / "read.yaml"
PROMETHEUS_RBAC = ROOT / "k8s" / "prometheus" / "token.yaml"
FLOW_SCHEMA = ROOT / "k8s" / "flow-control" / "flow-schema.yaml"
EVENTS = ROOT / "events"

DEFAULT_STACK = "podsteward"
