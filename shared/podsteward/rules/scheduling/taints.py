"""Which taints a pod tolerates."""

import re
from collections.abc import Collection, Iterable

from podsteward.model.cluster import Taint
from podsteward.model.placement import Toleration

REPELLING = ("NoSchedule", "NoExecute")  # the effects that keep a new pod off a node
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    match toleration.operator:
        case "Exists":
            return True
        case "Equal" | "":
            return toleration.value == taint.value
        case "Lt" | "Gt" if _INTEGER.fullmatch(toleration.value) and _INTEGER.fullmatch(taint.value):
            value, bound = int(taint.value), int(toleration.value)
            return value < bound if toleration.operator == "Lt" else value > bound
    return False


def untolerated(
    taints: Iterable[Taint], tolerations: Collection[Toleration], effects: Collection[str] = REPELLING
) -> list[Taint]:
    return [t for t in taints if t.effect in effects and not any(tolerates(one, t) for one in tolerations)]


def show_taints(taints: Iterable[Taint]) -> str:
    return ", ".join(f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}" for taint in taints)
