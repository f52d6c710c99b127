"""Builds a Lambda layer into the folder given, without Docker. Run it with the functions' version of Python.

`sam build` runs before `sam deploy --guided` asks for the architecture, so the layer holds the native modules of both.
Each has its architecture in its file name, and Python picks its own.
"""

import compileall
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from py_compile import PycInvalidationMode

SOURCE = Path(__file__).resolve().parent
MACHINES = ("aarch64", "x86_64")
GLIBC_MINORS = range(17, 35)  # Lambda's Amazon Linux 2023 has glibc 2.34
AWS_SERVICES = {"dynamodb", "eks", "events", "lambda", "secretsmanager", "sns", "sqs", "ssm", "sts"}
NOT_FOR_FUNCTIONS = ("cli", "sandbox", "stack", "__main__.py")
NEVER_READ = ("bin", "**/__pycache__", "**/*.pyi", "botocore/data/*/*/examples-1.json", "*.dist-info/RECORD")
# ApiClient needs none of these parts of the kubernetes package, which are 70 MB.
KUBERNETES_UNUSED = "aio config dynamic informer leaderelection stream watch client/api client/apis client/models/[!_]*"


def build_shared(layer: Path) -> None:
    install_for_all(layer, "requirements.txt")
    shutil.copytree(SOURCE / "podsteward", layer / "podsteward", dirs_exist_ok=True)
    trim(layer)
    add_bytecode(layer)


def build_expressions(layer: Path) -> None:
    install_for_all(layer, "requirements-expressions.txt")
    shutil.rmtree(layer / "cel_expr_python" / "ext")  # 90 MB; the core module has the extensions that are used


def build_grpc(layer: Path) -> None:
    install_for_all(layer, "requirements-grpc.txt")
    add_bytecode(layer)


def add_bytecode(layer: Path) -> None:
    """Lambda cannot cache bytecode, so it is shipped. It is hash-based because zipping changes the files' times."""
    mode = PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(layer, ddir="/opt/python", quiet=1, workers=0, invalidation_mode=mode):
        sys.exit("error: some of the layer does not compile")


def install_for_all(layer: Path, requirements: str) -> None:
    for machine in MACHINES:
        with tempfile.TemporaryDirectory() as folder:
            install(Path(folder), requirements, machine)
            shutil.copytree(folder, layer, dirs_exist_ok=True)


def install(target: Path, requirements: str, machine: str) -> None:
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command += [f"--target={target}", f"--requirement={SOURCE / requirements}"]
    subprocess.run([*command, *(f"--platform={platform}" for platform in platforms)], check=True)
    for module in list(target.rglob("*.abi3.so")):  # these have one name on both architectures
        module.rename(
            module.with_name(module.name.replace("abi3", f"{sys.implementation.cache_tag}-{machine}-linux-gnu"))
        )


def trim(layer: Path) -> None:
    models = [path for package in ("boto3", "botocore") for path in (layer / package / "data").iterdir()]
    unwanted = [
        *(layer / "podsteward" / name for name in NOT_FOR_FUNCTIONS),
        *(path for pattern in NEVER_READ for path in layer.glob(pattern)),
        *(path for pattern in KUBERNETES_UNUSED.split() for path in layer.glob(f"kubernetes/{pattern}")),
        *(path for path in models if path.is_dir() and path.name not in AWS_SERVICES),
    ]
    for path in unwanted:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for package in ("kubernetes", "kubernetes/utils"):  # these would import every helper, and requests and oauthlib
        (layer / package / "__init__.py").write_text("")


if __name__ == "__main__":
    builders = {"": build_shared, "expressions": build_expressions, "grpc": build_grpc}
    builders["".join(sys.argv[2:])](Path(sys.argv[1]))
