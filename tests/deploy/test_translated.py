"""The template as CloudFormation gets it from SAM's translator, which `make build` installs."""

import json
import re
import subprocess
from copy import deepcopy
from graphlib import TopologicalSorter

import pytest

from podsteward.stack import files
from podsteward.stack.template import load_template

pytestmark = pytest.mark.built

TRANSLATE = """
import json, sys
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator

json.dump(Translator({}, Parser()).translate(json.load(sys.stdin), {"ClusterName": "prod"}), sys.stdout)
"""


@pytest.fixture(scope="module")
def translated():
    template = deepcopy(load_template())
    for resource in template["Resources"].values():
        for key in {"CodeUri", "ContentUri"} & resource.get("Properties", {}).keys():
            resource["Properties"][key] = "s3://bucket/key"  # as after `sam deploy` has uploaded it
    command = [files.ROOT / ".venv-sam" / "bin" / "python", "-I", "-c", TRANSLATE]
    ran = subprocess.run(command, input=json.dumps(template), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


@pytest.fixture(scope="module")
def waits_for(translated):
    """For each resource, all that CloudFormation makes or updates before it, and deletes after it."""
    resources, direct, found = translated["Resources"], {}, {}
    for name, resource in resources.items():
        named = re.findall(r'(?:"(?:Ref|Fn::GetAtt)": \[?"|\$\{)(\w+)', json.dumps(resource))
        direct[name] = resources.keys() & {*named, *re.findall(r"\w+", str(resource.get("DependsOn")))}
    for name in TopologicalSorter(direct).static_order():
        found[name] = direct[name].union(*(found[other] for other in direct[name]))
    return found


def of_type(translated, *prefixes):
    return {name for name, resource in translated["Resources"].items() if resource["Type"].startswith(prefixes)}


def test_no_function_trigger_or_right_changes_before_the_settings_have_passed(translated, waits_for):
    live = of_type(translated, "AWS::Lambda", "AWS::Scheduler", "AWS::ApiGatewayV2", "AWS::IAM", "AWS::EKS")
    layers = of_type(translated, "AWS::Lambda::LayerVersion")  # new versions, which no function has yet

    early = {name for name in live if "CheckedSettings" not in waits_for[name]}

    assert early == {*layers, "SettingsCheckFunction", "SettingsCheckRole"}


def test_network_interface_rights_are_deleted_after_the_functions(translated, waits_for):
    for name in of_type(translated, "AWS::Lambda::Function") - {
        "NotifierFunction",
        "SettingsCheckFunction",
    }:  # in no VPC
        assert ("NetworkAccessPolicy" if name == "ForwarderFunction" else "ClusterAccessPolicy") in waits_for[name]


def test_only_the_functions_that_need_them_get_the_layers_for_expressions_and_grpc(translated):
    functions = of_type(translated, "AWS::Lambda::Function")
    layers = {name: str(translated["Resources"][name]["Properties"]["Layers"]) for name in functions}

    assert all("SharedLayer" in given for given in layers.values())
    assert {name for name in layers if "Expressions" in layers[name]} == {"ReaperFunction", "RemoveExecutorFunction"}
    assert {name for name in layers if "Grpc" in layers[name]} == {"ForwarderFunction"}


def test_the_outputs_name_the_schedules_that_sam_makes(translated):
    named = {output["Value"]["Ref"] for key, output in translated["Outputs"].items() if key.endswith("ScheduleName")}

    assert named == of_type(translated, "AWS::Scheduler::Schedule")


def test_the_stage_throttles_routes_that_the_api_has(translated):
    (stage,) = of_type(translated, "AWS::ApiGatewayV2::Stage")
    throttled = translated["Resources"][stage]["Properties"]["RouteSettings"]
    paths = translated["Resources"]["HttpApi"]["Properties"]["Body"]["paths"]

    assert len(throttled) == 5
    assert all("x-amazon-apigateway-any-method" in str(paths[key.removeprefix("ANY ")]) for key in throttled)


def test_every_role_takes_the_permissions_boundary_even_those_that_sam_makes(translated):
    roles = of_type(translated, "AWS::IAM::Role")
    boundary = {"Fn::If": ["HasBoundary", {"Ref": "PermissionsBoundary"}, {"Ref": "AWS::NoValue"}]}

    assert roles > load_template()["Resources"].keys() & roles
    assert {
        name for name in roles if translated["Resources"][name]["Properties"].get("PermissionsBoundary") != boundary
    } == set()
