"""What the functions asked of AWS and Kubernetes, held against template.yaml and k8s/. The sandbox enforces no IAM."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from urllib.parse import parse_qsl

from podsteward.stack import rbac
from podsteward.stack.template import Stack

# Lambda makes these calls itself, with the function's role.
FOR_LAMBDA = {
    *("logs:CreateLogStream", "logs:PutLogEvents"),
    *("sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"),
    *("ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses", "ec2:DescribeSubnets"),
    *("ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces"),
}
FOR_EVERYONE = {"selfsubjectreviews", "selfsubjectaccessreviews"}  # Kubernetes grants these to all who sign in
OPT_IN = rbac.expression_reads(owners=["jobs.batch", "configmaps"], config_maps=True)
WORKSPACE = "arn:aws:aps:us-east-1:123456789012:workspace/ws-1"
_IN_A_TRANSACTION = {"Put": "PutItem", "Update": "UpdateItem", "Delete": "DeleteItem"}


@dataclass(frozen=True, order=True)
class AwsUse:
    function: str
    action: str
    resource: str
    key: str = ""  # a table's partition


@dataclass(frozen=True)
class Statement:
    function: str
    actions: tuple[str, ...]
    resources: tuple[str, ...]
    keys: tuple[str, ...]

    def covering(self, use):
        return [resource for resource in self.resources if fnmatchcase(use.resource, resource)]

    def allows(self, use):
        named = use.function == self.function and use.action in self.actions and self.covering(use)
        return named and any(fnmatchcase(use.key, key) for key in self.keys)


@dataclass(frozen=True, order=True)
class KubeRight:
    function: str
    verb: str
    resource: str  # such as pods/eviction, or replicasets.apps
    rooms: bool = False  # given by a grant for rooms


def statements(stack):
    roles = {stack.arn(name): role for name, role in stack.resources("AWS::IAM::Role").items()}
    managed = {stack.physical_name(name): one for name, one in stack.resources("AWS::IAM::ManagedPolicy").items()}
    for function in stack.functions.values():
        role = roles[function.role]
        for policy in (*role["Policies"], *(managed[name] for name in role.get("ManagedPolicyArns", ()))):
            for statement in policy["PolicyDocument"]["Statement"]:
                if statement["Effect"] == "Allow":
                    yield statement_of(function.key, **statement)
                else:
                    assert set(statement["Action"]) <= FOR_LAMBDA, "a Deny that the comparison would not honour"


def statement_of(function, Effect, Action, Resource, Condition=None, Sid=""):
    keys = ["*"]
    if Condition:
        ((test, subjects),) = Condition.items()
        assert (test, list(subjects)) == ("ForAllValues:StringLike", ["dynamodb:LeadingKeys"]), (
            "a new kind of condition"
        )
        keys = subjects["dynamodb:LeadingKeys"]
    resources = [Resource] if isinstance(Resource, str) else Resource
    return Statement(function, tuple(Action), tuple(map(_short, resources)), tuple(keys))


def _short(arn):
    """Without the region and the account, which differ between sandboxes."""
    return arn.split(":", 5)[-1]


def aws_uses(call):
    """The rights that IAM would ask for: a transaction needs those of its parts, and a batch its own on every key."""
    service, _, operation = call.action.partition(":")
    body = json.loads(call.body or "{}") if service in ("dynamodb", "sqs", "events", "ssm", "secretsmanager") else {}
    match service:
        case "dynamodb":
            return {AwsUse(call.caller, f"dynamodb:{o}", f"table/{t}", k) for o, t, k in _items(operation, body)}
        case "sqs":
            return {AwsUse(call.caller, call.action.removesuffix("Batch"), body["QueueUrl"].rpartition("/")[2])}
        case "events":
            return {AwsUse(call.caller, call.action, f"event-bus/{one['EventBusName']}") for one in body["Entries"]}
        case "ssm":
            return {AwsUse(call.caller, call.action, f"parameter{body['Name']}")}
        case "secretsmanager":
            return {AwsUse(call.caller, call.action, f"secret:{body['SecretId']}")}
        case "sns":
            return {AwsUse(call.caller, call.action, _short(dict(parse_qsl(call.body.decode()))["TopicArn"]))}
        case "lambda":
            return {AwsUse(call.caller, call.action, f"function:{call.path.split('/')[3]}")}
        case "cloudformation":
            return {AwsUse(call.caller, call.action, f"stack/{dict(parse_qsl(call.body.decode()))['StackName']}/id")}
        case "sts":  # anyone may ask who they are
            return set()
        case "aps":
            return {AwsUse(call.caller, call.action, f"workspace/{call.path.split('/')[2]}")}
        case "eks":
            return {AwsUse(call.caller, call.action, f"cluster/{call.path.rpartition('/')[2]}")}
    return {AwsUse(call.caller, call.action, "*")}


def _items(operation, body):
    if operation == "TransactWriteItems":
        for kind, part in (entry for item in body["TransactItems"] for entry in item.items()):
            yield _IN_A_TRANSACTION.get(kind, "ConditionCheckItem"), part["TableName"], _partition(part)
    elif operation == "BatchWriteItem":
        for table, requests in body["RequestItems"].items():
            yield from ((operation, table, _partition(part)) for request in requests for part in request.values())
    elif operation == "BatchGetItem":
        for table, request in body["RequestItems"].items():
            yield from ((operation, table, key["pk"]["S"]) for key in request["Keys"])
    else:
        yield operation, body["TableName"], _partition(body)


def _partition(request):
    if condition := request.get("KeyConditionExpression"):
        return request["ExpressionAttributeValues"][re.search(r"pk = (:\w+)", condition)[1]]["S"]
    return request.get("Key", request.get("Item", {})).get("pk", {}).get("S", "")


def missing_in_aws(stack, uses):
    granted = list(statements(stack))
    return sorted(use for use in uses if not any(statement.allows(use) for statement in granted))


def unused_in_aws(stack, uses):
    return unused_in(statements(stack), uses)


def unused_in(granted, uses):
    """In each statement: the actions, resources and partition keys that no call under it needed."""
    unused = []
    for statement in granted:
        if actions := set(statement.actions) - FOR_LAMBDA:
            used = [use for use in uses if statement.allows(use)]
            idle = [
                *sorted(actions - {use.action for use in used}),
                *sorted(set(statement.resources) - {resource for use in used for resource in statement.covering(use)}),
                *(key for key in statement.keys if key != "*" and not any(fnmatchcase(use.key, key) for use in used)),
            ]
            unused += [f"{statement.function}: {part} in {', '.join(statement.actions)}" for part in idle]
    return unused


@cache
def kube_rights():
    manifests = rbac.manifests() + rbac.manifests(rooms=["rooms"]) + OPT_IN + rbac.token_read("monitoring/token")
    rules = {one["metadata"]["name"]: one["rules"] for one in manifests if "rules" in one}
    bound = [(subject["name"], one["roleRef"]["name"]) for one in manifests for subject in one.get("subjects", ())]
    return {
        KubeRight(subject.partition(":")[2].replace("-", "_"), verb, _resource(name, group), ":rooms:" in role)
        for subject, role in bound
        for rule in rules[role]
        for group, name, verb in product(rule["apiGroups"], rule["resources"], rule["verbs"])
    }


def _resource(name, group):
    return f"{name}.{group}" if group else name


def kube_use(event):
    """The right that an audit event asked for; None for what needs no grant."""
    target = event.get("objectRef")
    if not target or target["resource"] in FOR_EVERYONE:
        return None
    name = "/".join(filter(None, [target["resource"], target.get("subresource")]))
    reason = event.get("annotations", {}).get("authorization.k8s.io/reason", "")
    return KubeRight(
        event["user"]["username"], event["verb"], _resource(name, target.get("apiGroup")), ":rooms:" in reason
    )


def missing_in_kubernetes(uses):
    """Judged by k8s/ and not by the answer, since tests take rights away on purpose."""
    granted = {(right.function, right.verb, right.resource) for right in kube_rights()}
    return sorted(use for use in uses if (use.function, use.verb, use.resource) not in granted)


class Usage:
    """Gathers the functions' calls, from this process and from containers, test by test."""

    def __init__(self, sandbox):
        self._aws, self._kubernetes, self._calls = set(), set(), []
        self._audit_log, self._read_to = sandbox.control_plane.audit_log, 0
        optional = {"SubnetIds": "subnet-0a", "SecurityGroupIds": "sg-0b", "PrometheusWorkspaceArn": WORKSPACE}
        optional["Forwarders"] = "true"
        self._stack = Stack({"ClusterName": "sandbox"} | optional)
        sandbox.aws.observe = self._calls.append

    def take(self, *, justifies):
        """The rights that were lacking since the last time. With `justifies`, the calls count as uses."""
        calls = [self._calls.pop() for _ in range(len(self._calls))]
        aws = {use for call in calls if call.caller in self._stack.functions for use in aws_uses(call)}
        asked = [(use, event) for event in self._new_audit_events() if (use := kube_use(event))]
        if justifies:
            self._aws |= aws
            self._kubernetes |= {use for use, event in asked if _was_allowed(event)}
        return missing_in_aws(self._stack, aws) + missing_in_kubernetes({use for use, _ in asked})

    def unused(self):
        return unused_in_aws(self._stack, self._aws) + sorted(map(str, kube_rights() - self._kubernetes))

    def _new_audit_events(self):
        with self._audit_log.open("rb") as log:
            rotated = self._audit_log.stat().st_size < self._read_to
            log.seek(start := 0 if rotated else self._read_to)
            lines, _, unfinished = log.read().rpartition(b"\n")
            self._read_to = max(start, log.tell() - len(unfinished))
        events = map(json.loads, lines.splitlines())
        return [event for event in events if event["user"].get("username") in self._stack.functions]


def _was_allowed(event):
    return event.get("annotations", {}).get("authorization.k8s.io/decision") == "allow"
