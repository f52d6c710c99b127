"""What a cycle asks an executor to do, and what came of it. Both are stored formats."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

import msgspec

from podsteward.model.meta import Data, Time
from podsteward.model.text import clip

MAX_TARGETS = 500  # with clipped reasons, this keeps a message well under SQS's 1 MiB
MAX_ADDS = 1000
MAX_ADDS_FOR_WAITING = 10_000  # while matches wait for a room
DETAIL_BYTES = 2000  # an outcome may quote what anyone can write on a pod, and must fit a DynamoDB item


class Reason(Data, frozen=True):
    """`code` is stable and meant for programs; `message` is for people."""

    code: str
    message: str


class Target(Data, frozen=True):
    """One pod to remove. The UID protects a later pod of the same name, such as a StatefulSet's replacement."""

    namespace: str
    name: str
    uid: str
    reasons: tuple[Reason, ...] = ()
    chosen_as: str = ""  # what the planner saw: the profile that flagged a pod, or a room's status
    channel: str = ""  # the one that is told
    owner: str | None = None  # its workload, as NAMESPACE/KIND/NAME; empty for a bare pod, and None if not recorded

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class BaseOperation(Data, frozen=True, kw_only=True, tag_field="type", omit_defaults=False):
    format: Literal[1] = 1
    id: str
    cycle: str  # follows the decision through logs, history and the pod's Event
    lease: str = msgspec.field(name="slot")  # the name of the lease that it must hold
    source: str  # the policy's or the scheduler's name
    created_at: Time


class RemovePods(BaseOperation, frozen=True, kw_only=True, tag="remove-pods"):
    targets: tuple[Target, ...]
    revision: int = 0  # of the stored policy that made the plan
    environment: dict[str, str] | None = None  # the settings of the environment policy, which is not stored
    notices: tuple[Target, ...] = ()  # the pods to announce

    @property
    def channels(self) -> dict[str, str]:
        """By the pod's UID, for the pods that have one."""
        return {target.uid: target.channel for target in self.targets + self.notices if target.channel}


class RemoveRooms(BaseOperation, frozen=True, kw_only=True, tag="remove-rooms"):
    targets: tuple[Target, ...]
    version: str = ""  # the one that was active when the rooms were chosen
    above_use: int = 0  # the rooms that serviceLevel then wanted above those in use


class AddRooms(BaseOperation, frozen=True, kw_only=True, tag="add-rooms"):
    version: str
    amount: int
    validation: bool = False
    validates: str = msgspec.field(default="", name="trial")  # for a validation room: the id of the change
    reason: str = ""
    host_ports: tuple[tuple[int, ...], ...] = ()  # of each room; a room beyond these draws its own


Operation = RemovePods | RemoveRooms | AddRooms


def encode_operation(operation: Operation) -> str:
    # SQS refuses a body that has either of these two characters, and a tenant can put them into a reason.
    return msgspec.json.encode(operation).decode().replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def decode_operation(body: str) -> Operation:
    """Raises ValueError for anything that is not an operation of a known format."""
    operation: Operation = msgspec.json.decode(body, type=Operation)
    return operation


class Result(StrEnum):
    CREATED = "created"
    NOTICE = "notice"  # its removal was announced
    REMOVED = "removed"
    UNCONFIRMED = "unconfirmed"  # a request may have been sent, and no answer is on record
    GONE = "gone"  # someone else was first
    REPLACED = "replaced"  # the name now belongs to another pod
    SKIPPED = "skipped"  # revalidation said no
    REFUSED = "refused"  # by a PDB, a quota, an admission webhook or RBAC
    FINALIZER = "finalizer"  # deleted by force, yet a finalizer keeps it


class Outcome(Data, frozen=True, kw_only=True):
    """What happened to one pod in one operation."""

    time: Time
    operation: str
    cycle: str
    lease: str = msgspec.field(name="slot")
    source: str
    namespace: str
    name: str
    uid: str = ""
    result: Result
    detail: str = ""
    reasons: tuple[Reason, ...] = ()
    by_budget: bool = False  # a PDB refused it, which is routine
    owner: str | None = None  # as in a `Target`

    @classmethod
    def of(cls, operation: Operation, pod: Target, result: Result, detail: str, time: datetime) -> Self:
        return cls(
            time=time,
            operation=operation.id,
            cycle=operation.cycle,
            lease=operation.lease,
            source=operation.source,
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            result=result,
            detail=clip(detail, DETAIL_BYTES),
            reasons=pod.reasons,
            owner=pod.owner,
        )
