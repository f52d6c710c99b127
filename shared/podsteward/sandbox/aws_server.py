"""One loopback endpoint for all of AWS and for the token webhook, and the settings that send boto3 there.

moto keeps the state. The calls whose answers must point back into the sandbox are answered here:
DescribeCluster, DescribeStacks, GetCallerIdentity, Invoke and ListEventSourceMappings.
"""

import json
import os
import re
import threading
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

import botocore.session
from botocore.config import Config
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from moto.backends import get_backend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response

from podsteward.sandbox.authenticator import Authenticator, Credentials
from podsteward.sandbox.functions import FunctionError
from podsteward.stack.loopback import serve_on_loopback
from podsteward.stack.template import Stack

_WEBHOOK_PATH = "/sandbox/token-review"
_SIGNER = re.compile(r"Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/")
_ACTIONS_BY_PATH = {
    "DescribeCluster": r"GET /clusters/[^/]+",
    "Invoke": r"POST /2015-03-31/functions/[^/]+/invocations",
    "ListEventSourceMappings": r"GET /2015-03-31/event-source-mappings/?",
    "GetSchedule": r"GET /schedules/[^/]+",
}
_MOTO_LOCK = threading.Lock()  # without it, moto lets several conditional writes win
_TABLE_PROPERTIES = ("AttributeDefinitions", "KeySchema", "BillingMode", "GlobalSecondaryIndexes")
_NO_REAL_AWS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "SAM_CLI_TELEMETRY": "0",
}


@dataclass(frozen=True)
class Call:
    caller: str  # a function's key, or "operator"
    action: str  # as in IAM, such as dynamodb:PutItem
    path: str
    body: bytes


Interceptor = Callable[[Call, Callable[[], Response]], Response]


def error_reply(status: int, code: str, message: str = "") -> Response:
    """An error that boto3 can parse as one from DynamoDB, SQS, EKS and Lambda."""
    return _json({"__type": code, "message": message}, status, {"x-amzn-ErrorType": code})


class AwsServer:
    def __init__(
        self, stack: Callable[[], Stack], authenticator: Authenticator, invoke: Callable[[str, object], Any]
    ) -> None:
        self.cluster: dict[str, Any] = {}  # DescribeCluster's answer
        self.event_source_mappings: list[dict[str, str]] = []  # what ListEventSourceMappings chooses from
        self.calls: list[Call] = []
        self.observe: Callable[[Call], None] = lambda call: None  # unlike `calls`, it outlasts a reset
        self.intercept: Interceptor | None = None  # gets each call, and a function that executes it
        self.queued_invocations: list[tuple[str, object]] = []
        self._stack, self._authenticator, self._invoke = stack, authenticator, invoke
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._clients: dict[str, Any] = {}
        self._client_lock = threading.Lock()
        self._server = serve_on_loopback(self._handle)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.webhook_url = self.url + _WEBHOOK_PATH

    def close(self) -> None:
        self._server.shutdown()

    def reset(self) -> None:
        """Empty the stack's table, queues and bus, restore its triggers, and forget the calls."""
        stack = self._stack()
        for service in ("dynamodb", "sqs", "events", "scheduler", "secretsmanager", "sns", "ssm"):
            get_backend(service)[stack.account][stack.region].reset()
        self.event_source_mappings.clear()
        self.create_resources()
        self.intercept = None
        self.calls.clear()
        self.queued_invocations.clear()

    def create_resources(self) -> None:
        """Create the resources that are missing, and leave the others as they are."""
        stack, dynamodb, sqs, events = self._stack(), self.client("dynamodb"), self.client("sqs"), self.client("events")
        tables = dynamodb.list_tables()["TableNames"]
        for logical_id, table in stack.resources("AWS::DynamoDB::Table").items():
            if (name := stack.physical_name(logical_id)) not in tables:
                dynamodb.create_table(TableName=name, **{k: v for k, v in table.items() if k in _TABLE_PROPERTIES})
                if expiry := table.get("TimeToLiveSpecification"):
                    dynamodb.update_time_to_live(TableName=name, TimeToLiveSpecification=expiry)

        existing = {url.rpartition("/")[2] for url in sqs.list_queues().get("QueueUrls", ())}
        queues = stack.resources("AWS::SQS::Queue")
        for logical_id in sorted(queues, key=lambda key: "RedrivePolicy" in queues[key]):  # dead-letter queues first
            if (name := stack.physical_name(logical_id)) not in existing:
                attributes = {key: json.dumps(value) for key, value in queues[logical_id].items() if key != "QueueName"}
                sqs.create_queue(QueueName=name, Attributes=attributes)

        for name in map(stack.physical_name, stack.resources("AWS::Events::EventBus")):
            if not events.list_event_buses(NamePrefix=name)["EventBuses"]:
                events.create_event_bus(Name=name)

        self._create_triggers(stack)

    def _create_triggers(self, stack: Stack) -> None:
        """These only describe the triggers. `drain` and `Automation` do their work, as the template gives it."""
        scheduler = self.client("scheduler")
        existing = {schedule["Name"] for schedule in scheduler.list_schedules()["Schedules"]}
        for name, (function_arn, schedule) in stack.schedules.items():
            if name not in existing:
                role = f"arn:aws:iam::{stack.account}:role/{name}"
                scheduler.create_schedule(
                    Name=name,
                    ScheduleExpression=schedule["ScheduleExpression"],
                    FlexibleTimeWindow={"Mode": "OFF"},
                    Target={"Arn": function_arn, "RoleArn": role, "Input": schedule["Input"]},
                )

        mapped = {mapping["EventSourceArn"] for mapping in self.event_source_mappings}
        self.event_source_mappings += [
            {"UUID": str(uuid.uuid4()), "EventSourceArn": queue, "FunctionArn": function.arn, "State": "Enabled"}
            for function in stack.functions.values()
            for event in function.events
            if event["Type"] == "SQS" and (queue := event["Properties"]["Queue"]) not in mapped
        ]

    def client(self, service: str) -> Any:
        with self._client_lock:
            if service not in self._clients:
                credentials = Credentials("sandbox")
                self._clients[service] = _session().create_client(
                    service,
                    region_name=self._stack().region,
                    endpoint_url=self.url,
                    aws_access_key_id=credentials.access_key,
                    aws_secret_access_key=credentials.secret,
                    config=Config(proxies={}),
                )
            return self._clients[service]

    def variables(self, caller: str) -> dict[str, str]:
        """The environment variables that send boto3 and the AWS CLI here, with this caller's credentials."""
        credentials, region = Credentials(caller), self._stack().region
        return _NO_REAL_AWS | {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": region,
            "AWS_DEFAULT_REGION": region,
            "AWS_ACCESS_KEY_ID": credentials.access_key,
            "AWS_SECRET_ACCESS_KEY": credentials.secret,
            "AWS_SESSION_TOKEN": credentials.session_token,
        }

    def _handle(self, request: Request) -> Response:
        body = request.get_data()
        if request.path == _WEBHOOK_PATH:
            return _json(self._authenticator.review(json.loads(body)))
        signer = _SIGNER.search(request.headers.get("Authorization", ""))
        if not signer:
            return error_reply(403, "MissingAuthenticationToken", "sign the request with the sandbox's credentials")
        action = f"{signer[2]}:{_operation(request, body)}".replace("lambda:Invoke", "lambda:InvokeFunction")
        call = Call(Credentials.of_key(signer[1]).owner, action, request.path, body)
        if call.caller == "sandbox":
            return self._execute(call, request)
        self.calls.append(call)
        self.observe(call)
        if self.intercept:
            return self.intercept(call, lambda: self._execute(call, request))
        return self._execute(call, request)

    def _execute(self, call: Call, request: Request) -> Response:
        match call.action:
            case "eks:DescribeCluster":
                return self._describe_cluster(call.path.rpartition("/")[2])
            case "cloudformation:DescribeStacks":
                return _describe_stacks(self._stack(), dict(parse_qsl(call.body.decode())).get("StackName"))
            case "sts:GetCallerIdentity":
                identity = {
                    "Arn": f"arn:aws:iam::{self._stack().account}:user/{call.caller}",
                    "Account": self._stack().account,
                }
                return Response(
                    _xml(GetCallerIdentityResponse={"GetCallerIdentityResult": identity}), content_type="text/xml"
                )
            case "lambda:InvokeFunction":
                return self._invoke_function(call, request.headers.get("X-Amz-Invocation-Type", "RequestResponse"))
            case "lambda:ListEventSourceMappings":
                queue, mappings = request.args.get("EventSourceArn"), self.event_source_mappings
                return _json({"EventSourceMappings": [m for m in mappings if queue in (None, m["EventSourceArn"])]})
        service, _, operation = call.action.partition(":")
        if service == "dynamodb" and (errors := dynamodb_validation_errors(operation, call.body)):
            return error_reply(400, "ValidationException", errors)
        environ = request.environ | {"wsgi.input": BytesIO(call.body), "HTTP_X_MOTO_ACCOUNT_ID": self._stack().account}
        environ.pop("werkzeug.request", None)
        is_long_poll = call.action == "sqs:ReceiveMessage" and json.loads(call.body).get("WaitTimeSeconds")
        with nullcontext() if is_long_poll else _MOTO_LOCK:
            return Response.from_app(self._moto, environ, buffered=True)

    def _describe_cluster(self, name: str) -> Response:
        if name != self.cluster.get("name"):
            return error_reply(404, "ResourceNotFoundException", f"there is no cluster named {name}")
        return _json({"cluster": self.cluster})

    def _invoke_function(self, call: Call, invocation_type: str) -> Response:
        name, functions = call.path.split("/")[3], self._stack().functions.values()
        key = next((function.key for function in functions if name in (function.name, function.arn)), None)
        if key is None:
            return error_reply(404, "ResourceNotFoundException", f"there is no function named {name}")
        try:
            event = json.loads(call.body or b"{}")
        except ValueError:
            return error_reply(400, "InvalidRequestContentException", "the payload is not JSON")
        if invocation_type == "DryRun":
            return Response(status=204)
        if invocation_type == "Event":
            self.queued_invocations.append((key, event))
            return Response(status=202)
        try:
            return _json(self._invoke(key, event))
        except FunctionError as error:
            return _json(error.payload, headers={"X-Amz-Function-Error": "Unhandled"})


def _operation(request: Request, body: bytes) -> str:
    if target := request.headers.get("X-Amz-Target"):
        return target.rpartition(".")[2]
    if request.mimetype == "application/x-www-form-urlencoded":
        return dict(parse_qsl(body.decode())).get("Action", "")
    line = f"{request.method} {request.path}"
    return next((action for action, pattern in _ACTIONS_BY_PATH.items() if re.fullmatch(pattern, line)), line)


def dynamodb_validation_errors(operation: str, body: bytes) -> str:
    """Validate a request's parameters as DynamoDB does. Our client skips this check, and moto does little of it."""
    if not (shape := _dynamodb_model().operation_model(operation).input_shape):
        return ""
    return str(ParamValidator().validate(json.loads(body), shape).generate_report())


@cache
def _dynamodb_model() -> ServiceModel:
    return _session().get_service_model("dynamodb")


def _json(document: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(document), status, headers, content_type="application/json")


def _xml(**elements: object) -> str:
    def content(value: object) -> str:
        if isinstance(value, list):
            return "".join(_xml(member=item) for item in value)
        return _xml(**value) if isinstance(value, dict) else escape(str(value))

    return "".join(f"<{name}>{content(value)}</{name}>" for name, value in elements.items())


def _describe_stacks(stack: Stack, name: str | None) -> Response:
    if name not in (None, stack.name):
        error = {"Type": "Sender", "Code": "ValidationError", "Message": f"Stack with id {name} does not exist"}
        return Response(_xml(ErrorResponse={"Error": error}), 400, content_type="text/xml")
    description = {
        "StackName": stack.name,
        "StackId": f"arn:aws:cloudformation:{stack.region}:{stack.account}:stack/{stack.name}/sandbox",
        "StackStatus": "CREATE_COMPLETE",
        "Outputs": [{"OutputKey": key, "OutputValue": value} for key, value in stack.outputs.items()],
        "Parameters": [{"ParameterKey": key, "ParameterValue": value} for key, value in stack.parameters.items()],
    }
    reply = _xml(DescribeStacksResponse={"DescribeStacksResult": {"Stacks": [description]}})
    return Response(reply, content_type="text/xml")


@cache
def _session() -> botocore.session.Session:
    """A session that reads no profile."""
    unset = (None, None, None, None)
    empty = (None, None, os.devnull, None)
    return botocore.session.Session(session_vars={"profile": unset, "config_file": empty, "credentials_file": empty})
