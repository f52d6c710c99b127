"""The Python that the template's functions run on, for building and trying them on a machine that lacks it."""

from pathlib import Path

from podsteward.sandbox.binaries import fetch
from podsteward.stack.template import load_template


def lambda_python() -> Path:
    runtime: str = load_template()["Globals"]["Function"]["Runtime"]
    return fetch([f"python={runtime.removeprefix('python')}", "pip"]) / "bin" / runtime


if __name__ == "__main__":
    print(lambda_python().parent)
