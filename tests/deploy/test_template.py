"""Facts about template.yaml that `sam validate --lint` does not check, and that would only fail in a deploy."""

import json
import re
from collections import defaultdict
from copy import deepcopy
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter

import pytest

from podsteward.documents.pod_reaper.policy import OTHER_SPELLINGS, POLICY_VARIABLES, load_environment_policy
from podsteward.model.errors import BadInput
from podsteward.stack import rbac
from podsteward.stack.template import Stack, load_template

TEMPLATE = load_template()
IN_VPC = {"SubnetIds": "subnet-0a1,subnet-0b2", "SecurityGroupIds": "sg-0c3"}


def deploy(name="podsteward", **parameters):
    return Stack({"ClusterName": "prod", **parameters}, name=name)


def events(stack, kind):
    return [
        (function, event["Properties"])
        for function in stack.functions.values()
        for event in function.events
        if event["Type"] == kind
    ]


def by_arn(stack, kind):
    return {stack.arn(logical_id): properties for logical_id, properties in stack.resources(kind).items()}


def statements(stack, function):
    policies = by_arn(stack, "AWS::IAM::Role")[stack.functions[function].role]["Policies"]
    return [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]


def given_names(stack):
    kinds = {resource["Type"] for resource in TEMPLATE["Resources"].values()}
    return {
        value
        for kind in kinds
        for properties in stack.resources(kind).values()
        for key, value in properties.items()
        if key.endswith("Name") and key not in ("ClusterName", "MetricName")
    }


def test_every_parameter_has_a_description_a_pattern_and_one_console_group():
    groups = TEMPLATE["Metadata"]["AWS::CloudFormation::Interface"]["ParameterGroups"]

    assert sorted(name for group in groups for name in group["Parameters"]) == sorted(TEMPLATE["Parameters"])
    for name, parameter in TEMPLATE["Parameters"].items():
        assert {"Description", "AllowedPattern", "ConstraintDescription"} <= parameter.keys(), name


def test_a_first_deploy_needs_only_the_cluster_and_is_a_dry_run_in_every_function():
    assert [name for name, one in TEMPLATE["Parameters"].items() if "Default" not in one] == ["ClusterName"]
    assert {function.environment["DRY_RUN"] for function in deploy().functions.values()} == {"true"}


def test_each_reaper_variable_has_a_parameter_of_the_same_name_and_starts_unset():
    declared = TEMPLATE["Resources"]["ReaperFunction"]["Properties"]["Environment"]["Variables"]

    for variable in set(POLICY_VARIABLES) - set(OTHER_SPELLINGS):
        assert declared[variable] == {"Ref": variable.title().replace("_", "")}
    assert load_environment_policy(deploy().functions["reaper"].environment) is None


@pytest.mark.parametrize(
    ("parameter", "good", "bad"),
    [
        ("ClusterName", ["prod", "Prod_1-a"], ["", "arn:aws:eks:us-east-1:123456789012:cluster/prod"]),
        *(
            (
                schedule,
                ["rate(1 minute)", "rate(15 minutes)", "cron(0/5 * * * ? *)", "cron(0 9 ? * MON-FRI *)"],
                ["rate(30 seconds)", "rate(1 minutes)", "rate(5 minute)", "cron(*/5 * * * *)", "cron(0 9 * * * *)"],
            )
            for schedule in ("ReaperSchedule", "HealthSchedule")
        ),
        ("MaxDuration", ["", "0", "1h15m30s", "2.5h", ".5h", "300ms", "7d", "+1h", "1.h"], ["30", "1 hour", "-1h"]),
        ("ChaosChance", ["", "0", "0.01", ".5", "1", "1.0", "1.", "1e-3", "2.5E-02"], ["1.5", "2e-0", "-0.1", "5%"]),
        ("RoomRequestsPerSecond", ["1", "10000"], ["", "0", "1.5"]),
        ("Evict", ["", "true", "T", "0"], ["yes"]),
        ("LogLevel", ["Info", "TRACE", "debug"], ["", "Verbose"]),
        ("WatchNamespaces", ["", "ci", "ci, previews"], ["CI", "ci,"]),
    ],
)
def test_patterns_take_good_values_and_refuse_bad_ones(parameter, good, bad):
    for value in good:
        environment = deploy(PodStatuses="Evicted", **{parameter: value}).functions["reaper"].environment
        assert load_environment_policy(environment), value  # what a deploy accepts, the reaper must too
    for value in bad:
        with pytest.raises(BadInput, match=parameter):
            deploy(**{parameter: value})


@pytest.mark.parametrize(
    "half",
    [{"SubnetIds": "subnet-0a1"}, {"ExcludeLabelKey": "a"}, {"RequireLabelValues": "a"}, {"RequireAnnotationKey": "a"}],
)
def test_half_of_a_pair_fails_the_deploy(half):
    with pytest.raises(BadInput, match="or neither"):
        deploy(**half)


def test_queues_suit_their_executors():
    stack = deploy()
    queues, sources = by_arn(stack, "AWS::SQS::Queue"), events(stack, "SQS")

    assert len({source["Queue"] for _, source in sources}) == len(sources) >= 2  # two readers would compete
    for function, source in sources:
        queue = queues[source["Queue"]]
        dead_letters = queues[queue["RedrivePolicy"]["deadLetterTargetArn"]]
        assert queue["FifoQueue"] and dead_letters["FifoQueue"]
        assert not queue.get("ContentBasedDeduplication")  # it would swallow a second "add one room"
        assert queue["VisibilityTimeout"] >= 6 * function.timeout
        assert queue["RedrivePolicy"]["maxReceiveCount"] >= 5
        assert source["BatchSize"] == 1
        assert "MaximumBatchingWindowInSeconds" not in source
        assert source["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
        assert source["ScalingConfig"]["MaximumConcurrency"] >= 2


def test_schedules_pass_their_time_and_leave_no_backlog_of_retries():
    stack = deploy()
    functions, schedules = by_arn(stack, "AWS::Serverless::Function"), events(stack, "ScheduleV2")

    assert {function.key for function, _ in schedules} == {"reaper", "health_controller"}
    for function, schedule in schedules:
        assert json.loads(schedule["Input"]) == {"scheduledTime": "<aws.scheduler.scheduled-time>"}
        assert schedule["RetryPolicy"]["MaximumEventAgeInSeconds"] == 60
        assert functions[function.arn]["EventInvokeConfig"]["MaximumRetryAttempts"] == 0


def test_two_stacks_share_no_name_and_no_group():
    one, other = deploy("one"), deploy("other")

    assert given_names(one) and not given_names(one) & given_names(other)
    assert all(schedule["OmitName"] for _, schedule in events(one, "ScheduleV2"))
    assert all(group.startswith("one:") for groups in one.groups.values() for group in groups)
    assert not any("Export" in output for output in TEMPLATE["Outputs"].values())


def test_the_longest_stack_name_fits_aws_limits():
    stack = deploy("s" * 46)

    assert max(len(function.name) for function in stack.functions.values()) <= 64
    assert max(len(queue["QueueName"]) for queue in stack.resources("AWS::SQS::Queue").values()) <= 80
    assert max(len(json.dumps(function.environment)) for function in stack.functions.values()) < 2048  # half is users'


def test_no_function_reserves_concurrency():
    """In a new account, any reservation rolls the stack back."""
    functions = deploy().resources("AWS::Serverless::Function").values()
    assert not any("ReservedConcurrentExecutions" in one for one in (*functions, TEMPLATE["Globals"]["Function"]))


def test_each_function_has_its_own_role_and_log_group():
    stack = deploy()
    functions = stack.resources("AWS::Serverless::Function").values()
    retention = {one["LogGroupName"]: one["RetentionInDays"] for one in stack.resources("AWS::Logs::LogGroup").values()}

    assert len({function["Role"] for function in functions}) == len(functions)
    assert all(retention[function["LoggingConfig"]["LogGroup"]] == "30" for function in functions)


def test_access_entries_and_rbac_name_the_same_groups():
    manifests = rbac.manifests("blue") + rbac.manifests("blue", rooms=["arena"])
    bound = {subject["name"] for manifest in manifests for subject in manifest.get("subjects", ())}

    assert sorted(group for groups in deploy("blue").groups.values() for group in groups) == sorted(bound)


def test_roles_grant_no_wildcards_and_only_their_own_queues():
    stack = deploy()
    for function in stack.functions.values():
        granted = statements(stack, function.key)
        rights = json.dumps([(statement["Action"], statement["Resource"]) for statement in granted])
        # Channels are stored after the deploy, so the notifier's secrets and topics are named by a prefix.
        assert "*" not in (re.sub(r"podsteward[-/]\*", "", rights) if function.key == "notifier" else rights)
        queues = {stack.queue_url(arn) for arn in re.findall(r"arn:aws:sqs:[^\"]+", json.dumps(granted))}
        assert queues == {url for name, url in function.environment.items() if name.endswith("_QUEUE_URL")}


def test_no_resources_refer_to_each_other_in_a_circle():
    """SAM turns a function's HttpApi event round: it is the API that refers to the function."""
    resources, needs = deepcopy(TEMPLATE["Resources"]), defaultdict(set)
    for name, resource in resources.items():
        for event in resource.get("Properties", {}).get("Events", {}).values():
            if event["Type"] == "HttpApi":
                needs[event["Properties"].pop("ApiId")["Ref"]].add(name)
        found = re.findall(r'(?:"(?:Ref|Fn::GetAtt)": "|\$\{)(\w+)', json.dumps(resource))
        needs[name] |= resources.keys() & {*found, *re.findall(r"\w+", str(resource.get("DependsOn")))}

    order = list(TopologicalSorter(needs).static_order())

    assert order.index("RoomsApiFunction") < order.index("HttpApi") < order.index("AddExecutorFunction")


def test_no_function_can_set_itself_off_again():
    """Lambda would cut such a chain after 16 rounds."""
    stack = deploy()
    started_by = {function.arn: key for key, function in stack.functions.items()}
    started_by |= {source["Queue"]: function.key for function, source in events(stack, "SQS")}
    starts = {
        key: {
            started_by[arn]
            for statement in statements(stack, key)
            if {"lambda:InvokeFunction", "sqs:SendMessage"} & set(statement["Action"])
            for arn in re.findall(r"arn:[^\"]+", json.dumps(statement["Resource"]))
        }
        for key in stack.functions
    }

    TopologicalSorter(starts).prepare()
    assert starts["management_api"] == {"health_controller"}
    assert starts["health_controller"] == {"add_executor", "remove_executor", "upkeep"}
    assert starts["rooms_api"] == set()


def test_the_access_log_says_why_an_invocation_failed_and_holds_no_path():
    line = deploy().resources("AWS::Serverless::HttpApi")["HttpApi"]["AccessLogSettings"]["Format"]

    assert "\n" not in line
    assert {field.removeprefix("$context.") for field in json.loads(line).values()} == {
        "podsteward",
        "integrationErrorMessage",
        "requestId",
        "routeKey",
        "status",
        "responseLatency",
        "identity.sourceIp",
        "identity.userArn",
    }


def test_the_open_function_writes_only_heartbeats_and_events():
    stack = deploy()
    writes = [one for one in statements(stack, "rooms_api") if re.search(r"dynamodb:(?!GetItem)", str(one["Action"]))]

    assert {route.function for route in stack.routes if route.authorizer != "AWS_IAM"} == {"rooms_api"}
    assert [one["Condition"] for one in writes] == [
        {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["announced/*", "heartbeat/*"]}}
    ]


@pytest.mark.parametrize("network", [{}, IN_VPC], ids=["after leaving the VPC", "in the VPC"])
def test_lambda_may_always_delete_network_interfaces_and_the_functions_code_never(network):
    stack = deploy(**network)
    ((name, policy),) = stack.resources("AWS::IAM::ManagedPolicy").items()
    allow, deny = (one for one in policy["PolicyDocument"]["Statement"] if "ec2:" in str(one["Action"]))
    roles = by_arn(stack, "AWS::IAM::Role")

    assert (allow["Effect"], "Condition" in allow) == ("Allow", False)
    assert {"ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces"} <= set(allow["Action"])
    assert (deny["Effect"], deny["Action"], deny["Resource"]) == ("Deny", allow["Action"], "*")
    for function in stack.functions.values():
        assert fnmatchcase(function.arn, deny["Condition"]["ArnLike"]["lambda:SourceFunctionArn"])
        if function.key not in ("notifier", "settings_check"):  # these references order the deletion
            assert roles[function.role]["ManagedPolicyArns"] == [stack.physical_name(name)]


def test_every_function_waits_for_the_settings_check():
    resources = TEMPLATE["Resources"]
    functions = {name for name, one in resources.items() if one["Type"] == "AWS::Serverless::Function"}

    assert {name for name in functions if "CheckedSettings" not in resources[name].get("DependsOn", ())} == {
        "SettingsCheckFunction"
    }


def test_the_open_routes_and_no_others_are_throttled():
    def limits(stack):
        return stack.resources("AWS::Serverless::HttpApi")["HttpApi"]["RouteSettings"]

    stack = deploy(RoomRequestsPerSecond="70")
    open_routes = [f"{route.method} {route.path}" for route in stack.routes if route.authorizer == "NONE"]
    pings_per_second, smallest_quota = 10_000 / 10, 1250  # a large fleet; API Gateway's burst in some regions

    assert limits(stack) == {
        route: {"ThrottlingRateLimit": "70", "ThrottlingBurstLimit": "70"} for route in open_routes
    }
    defaults = [int(limit) for route in limits(deploy()).values() for limit in route.values()]
    assert pings_per_second < min(defaults) <= max(defaults) <= smallest_quota


def test_the_table_survives_the_stack():
    table = TEMPLATE["Resources"]["Table"]

    assert table["DeletionPolicy"].startswith("Retain")
    assert table["UpdateReplacePolicy"] == "Retain"
    assert table["Properties"]["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    assert "TableName" not in table["Properties"]  # a kept table must not block the next stack of that name


def test_without_rooms_only_the_reaper_s_half_is_left():
    stack = deploy(Rooms="false")

    names = {*given_names(stack), *stack.outputs, *stack.groups}

    assert {"reaper", "remove_executor", "notifier"} <= stack.functions.keys()
    assert stack.outputs["EventBusName"] == deploy().outputs["EventBusName"]  # another name would replace the bus
    assert not re.search(r"(?i)\badd|health|api|upkeep|rooms", " ".join(names - {stack.outputs["EventBusName"]}))
