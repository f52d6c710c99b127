"""Every key of the stack's DynamoDB table.

The values are stored data, and template.yaml grants rights by partition, so none of them may change.
"""

from datetime import datetime

from podsteward.model.durations import show_time

# Partitions whose sort key is a policy's name.
POLICIES = "policy"
POLICY_STATES = "policy-memory"

# Partitions whose sort key is a scheduler's name.
SCHEDULERS = "scheduler"
FLEETS = "fleet"

# Partitions whose sort key is a lease's name.
LEASES = "slot"
REFUSALS = "refusals"

OWNERS = "owner"  # by workload
LAST_CYCLES = "last-cycle"  # by controller
HISTORY = "history"
DEBOUNCE = "debounce"

# Single items, as a partition and a sort key.
PAUSE = ("control", "pause")
SIGNING_KEY = ("signing-key", "rooms")

DOCTOR = "_doctor"  # the item that the doctor probes; no document can have this name
LAST = "\x7f"  # sorts after every character of a key


def policy_revisions(policy: str) -> str:
    return f"policy#{policy}"


def revision(number: int) -> str:
    return f"{number:09}"


def scheduler_versions(scheduler: str) -> str:
    return f"version/{scheduler}"


def operations(scheduler: str) -> str:
    return f"operation/{scheduler}"


def heartbeats(scheduler: str) -> str:
    return f"heartbeat/{scheduler}"


def allocations(scheduler: str) -> str:
    return f"allocation/{scheduler}"


def policy_lease(policy: str) -> str:
    return f"policy/{policy}"


def fleet_lease(scheduler: str) -> str:
    return f"scheduler/{scheduler}"


def validation_lease(scheduler: str) -> str:
    return f"validation/{scheduler}"


def debounce(cause: str, scheduler: str) -> str:
    return f"{cause}/{scheduler}"


def history_since(time: datetime) -> str:
    return show_time(time)


def history_entry(created_at: datetime, operation: str, pod: str = "") -> str:
    """Without `pod`, the prefix of all the operation's entries."""
    return f"{history_since(created_at)}#{operation}#{pod}"
