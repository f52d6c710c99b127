"""The order in which flagged pods are considered, which decides who goes when a cap binds."""

import re
from collections.abc import Callable

from podsteward.model.pod import Pod
from podsteward.rules.answers import Dice

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_LAST = float("inf")


def _start(pod: Pod, direction: int) -> float:
    return direction * pod.status.start_time.timestamp() if pod.status.start_time else _LAST


def _deletion_cost(pod: Pod) -> float:
    cost = pod.annotations.get(DELETION_COST, "")
    return int(cost) if re.fullmatch(r"[-+]?[0-9]{1,10}", cost) else 0


ORDERS: dict[str, Callable[[Pod, Dice], float]] = {
    "name": lambda pod, dice: 0,  # the API server lists by namespace and name too
    "random": lambda pod, dice: dice(pod) * 2**24 % 1,  # the low digits: chaos has used the high ones
    "oldest-first": lambda pod, dice: _start(pod, 1),
    "youngest-first": lambda pod, dice: _start(pod, -1),
    "pod-deletion-cost": lambda pod, dice: _deletion_cost(pod),
}
