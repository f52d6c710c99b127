"""The watching half of template.yaml, as far as it can be judged without running anything."""

import json
import re
from fnmatch import fnmatchcase

import pytest

from podsteward.stack import files
from podsteward.stack.template import Stack, load_template
from tests.support.watching import alarms, queries, series, series_of_alarm, series_used, widgets


def deploy(name="podsteward", region="us-east-1", **parameters):
    return Stack({"ClusterName": "prod", **parameters}, name=name, region=region)


@pytest.mark.parametrize("forwarders", ["true", "false"])
@pytest.mark.parametrize("rooms", ["true", "false"])
def test_everything_refers_to_what_the_stack_has(rooms, forwarders):
    stack = deploy(Rooms=rooms, Forwarders=forwarders)
    queues = {queue["QueueName"] for queue in stack.resources("AWS::SQS::Queue").values()}
    groups = {group["LogGroupName"] for group in stack.resources("AWS::Logs::LogGroup").values()}
    shown = [arn for widget in widgets(stack, "alarm") for arn in widget["alarms"]]

    assert sorted(shown) == sorted(map(stack.arn, stack.resources("AWS::CloudWatch::Alarm")))
    assert {group for used, _ in queries(stack) for group in used} <= groups
    own = {
        "podsteward": {("Stack", stack.name)},
        "AWS/SQS": {("QueueName", name) for name in queues},
        "AWS/Lambda": {("FunctionName", function.name) for function in stack.functions.values()},
        "AWS/ApiGateway": {("ApiId", stack.physical_name(api)) for api in stack.resources("AWS::Serverless::HttpApi")},
    }
    for namespace, _, dimensions in series_used(stack):
        assert own[namespace] & set(dimensions)


@pytest.mark.parametrize(
    ("name", "namespace", "metric", "dimension"),
    [
        ("api-failing", "AWS/ApiGateway", "5xx", {"ApiId": "podsteward-HttpApi"}),  # 5XXError is a REST API's
        ("rooms-api-throttled", "AWS/Lambda", "Throttles", {"FunctionName": "podsteward-rooms-api"}),
        ("management-api-throttled", "AWS/Lambda", "Throttles", {"FunctionName": "podsteward-management-api"}),
        ("upkeep-failing", "AWS/Lambda", "AsyncEventsDropped", {"FunctionName": "podsteward-upkeep"}),
    ],
)
def test_what_only_aws_sees_has_an_alarm_that_ends_by_itself(name, namespace, metric, dimension):
    alarm = alarms(deploy())[name]

    assert series_of_alarm(alarm) == series(namespace, metric, dimension)
    assert (alarm["Statistic"], alarm["TreatMissingData"]) == ("Sum", "notBreaching")


def test_the_access_log_feeds_the_alarm_for_throttles_but_not_when_no_room_is_ready():
    stack = deploy("blue")
    log = stack.resources("AWS::Serverless::HttpApi")["HttpApi"]["AccessLogSettings"]
    (counter,) = stack.resources("AWS::Logs::MetricFilter").values()
    (metric,) = counter["MetricTransformations"]
    line = json.loads(log["Format"])
    dimensions = {one["Key"]: line[one["Value"].removeprefix("$.")] for one in metric["Dimensions"]}
    tests = re.findall(r'\$\.(\w+) (!?=) "(.*?)"', counter["FilterPattern"])

    def counted(status):
        def holds(route, field, operator, pattern):
            logged = {"$context.status": status, "$context.routeKey": f"{route.method} {route.path}"}[line[field]]
            return fnmatchcase(logged, pattern) == (operator == "=")

        return {route.path for route in stack.routes if all(holds(route, *test) for test in tests)}

    assert log["DestinationArn"].endswith(counter["LogGroupName"])
    assert series_of_alarm(alarms(stack)["api-throttled"]) == series(
        metric["MetricNamespace"], metric["MetricName"], dimensions
    )
    assert {route.path for route in stack.routes} - counted("429") == {
        f"{base}/scheduler/{{scheduler}}/rooms/allocate" for base in ("", "/maestro")
    }
    assert counted("401") == set()


def test_without_rooms_nothing_watches_them():
    stack = deploy(Rooms="false")

    assert not re.search(r"(?i)room|health|heartbeat|scheduler|rollout", str(series_used(stack)))


def test_every_alarm_tells_the_topic_and_has_a_place_in_the_runbook():
    stack, runbook = deploy(Forwarders="true"), (files.ROOT / "docs" / "runbook.md").read_text()
    for name, alarm in alarms(stack).items():
        assert alarm["AlarmActions"] == [stack.outputs["AlarmTopicArn"]]
        assert re.search(rf"(?m)^### .*`{name}`", runbook), name


def test_an_address_is_optional():
    assert not deploy().resources("AWS::SNS::Subscription")
    (subscription,) = deploy(AlarmEmail="ops@example.com").resources("AWS::SNS::Subscription").values()
    assert subscription["Endpoint"] == "ops@example.com"


def test_stacks_of_one_name_in_two_regions_have_two_dashboards():
    one, other = (deploy(region=region).physical_name("Dashboard") for region in ("us-east-1", "eu-west-1"))
    assert one != other


def test_the_limits_of_cloudformation_and_cloudwatch_hold():
    template = load_template()

    assert files.TEMPLATE.stat().st_size < 250_000  # of 1 MB through S3, once SAM has expanded it
    assert len(template["Resources"]) < 250  # of 500, likewise
    assert max(len(template["Parameters"]), len(template["Outputs"])) <= 200
    for alarm in alarms(deploy("s" * 46, StoppedAfterMinutes="1440")).values():
        assert len(alarm["AlarmName"]) <= 255
        assert alarm["Period"] * int(alarm["EvaluationPeriods"]) <= 86400
