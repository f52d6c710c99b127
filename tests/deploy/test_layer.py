"""What `make build` left in .aws-sam/build, looked at without running it."""

import ast
import re
import struct
import subprocess
import sys

import pytest

from podsteward.stack.template import load_template
from tests.deploy.built import BUILD, EXPRESSIONS_LAYER, GRPC_LAYER, LAMBDA_GLIBC, LAYER, python_for_machine

pytestmark = pytest.mark.built

LAYERS = (LAYER, EXPRESSIONS_LAYER, GRPC_LAYER)
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
UNCHECKED_HASH = 0b01
CALLED_BY_LAMBDA_ITSELF = {"logs", "ec2"}

IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path[:0] = sys.argv[1:]
import podsteward, kubernetes.client.api_client, google._upb._message, yaml._yaml, zoneinfo
for module in pkgutil.walk_packages(podsteward.__path__, "podsteward."):
    importlib.import_module(module.name)
zoneinfo.reset_tzpath([])
print(zoneinfo.ZoneInfo("Europe/Paris"))
"""


@pytest.mark.parametrize("layer", LAYERS, ids=["shared", "expressions", "grpc"])
def test_every_native_module_is_there_for_both_architectures(layer):
    modules = {machine: set() for machine in ELF_MACHINES}
    for path in layer.rglob("*.so*"):
        name, machine = re.fullmatch(r"(.+)\.cpython-313-(\w+)-linux-gnu\.so", str(path)).groups()
        content = path.read_bytes()
        assert struct.unpack_from("<4s14xH", content) == (b"\x7fELF", ELF_MACHINES[machine]), path
        assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", content))) <= LAMBDA_GLIBC, path
        modules[machine].add(name)

    assert modules["aarch64"] == modules["x86_64"] != set()


def test_every_module_has_bytecode_that_survives_zipping():
    sources = list(LAYER.rglob("*.py"))

    assert sources
    for source in sources:
        header = (source.parent / "__pycache__" / f"{source.stem}.cpython-313.pyc").read_bytes()[:8]
        assert struct.unpack("<4xI", header) == (UNCHECKED_HASH,), source


def test_the_layer_is_small_and_holds_nothing_that_is_only_for_people():
    assert not {"cli", "sandbox", "stack"} & {path.name for path in (LAYER / "podsteward").iterdir()}
    assert sum(path.stat().st_size for path in LAYER.rglob("*")) < 80 * 2**20


def test_cel_is_in_a_layer_of_its_own_without_the_extension_modules():
    assert not list(LAYER.glob("cel_expr_python*"))
    assert sum(path.stat().st_size for path in EXPRESSIONS_LAYER.rglob("*")) < 35 * 2**20


def test_grpc_is_in_a_layer_of_its_own():
    assert [layer for layer in LAYERS if (layer / "grpc").exists()] == [GRPC_LAYER]


def test_the_layer_holds_only_the_api_client_of_the_kubernetes_package():
    package = LAYER / "kubernetes"

    assert {path.parent.name for path in package.glob("*/__init__.py")} == {"client", "utils"}
    assert sum(path.stat().st_size for path in package.rglob("*")) < 2 * 2**20


def test_the_layer_has_a_model_for_each_service_that_a_role_may_call():
    roles = [one for one in load_template()["Resources"].values() if one["Type"].startswith("AWS::IAM::")]
    services = set(re.findall(r"'([a-z0-9-]+):[A-Z]\w+'", str(roles))) - CALLED_BY_LAMBDA_ITSELF
    services.remove("aps")  # its queries are plain HTTP, and signing needs no model

    assert {"dynamodb", "eks", "sqs"} <= services <= {path.name for path in (LAYER / "botocore/data").iterdir()}


def test_the_layer_has_every_package_that_our_code_imports_however_late():
    imported = set()
    for source in (*(LAYER / "podsteward").rglob("*.py"), *BUILD.glob("*Function/*.py")):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported if not name.startswith("mypy_boto3")}

    assert packages - sys.stdlib_module_names <= {path.stem for layer in LAYERS for path in layer.iterdir()}


def test_every_module_imports_with_only_the_layers_on_the_path(tmp_path):
    command = [python_for_machine(), "-I", "-S", "-B", "-c", IMPORT_ALL, *LAYERS]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (ran.stderr, ran.stdout) == ("", "Europe/Paris\n")
