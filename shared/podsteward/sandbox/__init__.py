"""The whole stack on one machine, without Docker or an AWS account. See docs/sandbox.md."""

from podsteward.model.errors import ExternalError

try:
    from podsteward.sandbox.sandbox import Sandbox
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("moto", "werkzeug", "flask", "flask_cors", "cryptography"):
        raise
    raise ExternalError('the sandbox extra is not installed: in a checkout, run pip install ".[sandbox]"') from error

__all__ = ["Sandbox"]
