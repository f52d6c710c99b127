"""The watching half of template.yaml, as far as it can be judged without running anything."""

import re

import pytest

from podsteward.stack import files
from podsteward.stack.template import Stack, load_template
from tests.support.watching import alarms, queries, series_used, widgets


def deploy(name="podsteward", region="us-east-1", **parameters):
    return Stack({"ClusterName": "prod", **parameters}, name=name, region=region)


@pytest.mark.parametrize("rooms", ["true", "false"])
def test_everything_refers_to_what_the_stack_has(rooms):
    stack = deploy(Rooms=rooms)
    queues = {queue["QueueName"] for queue in stack.resources("AWS::SQS::Queue").values()}
    groups = {group["LogGroupName"] for group in stack.resources("AWS::Logs::LogGroup").values()}
    shown = [arn for widget in widgets(stack, "alarm") for arn in widget["alarms"]]

    assert sorted(shown) == sorted(map(stack.arn, stack.resources("AWS::CloudWatch::Alarm")))
    assert {group for used, _ in queries(stack) for group in used} <= groups
    for namespace, _, dimensions in series_used(stack):
        assert (
            dict(dimensions)["QueueName"] in queues if namespace == "AWS/SQS" else ("Stack", stack.name) in dimensions
        )


def test_without_rooms_nothing_watches_them():
    stack = deploy(Rooms="false")

    assert not re.search(r"(?i)room|health|heartbeat|scheduler|rollout", str(series_used(stack)))


def test_every_alarm_tells_the_topic_and_has_a_place_in_the_runbook():
    stack, runbook = deploy(), (files.ROOT / "docs" / "runbook.md").read_text()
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
