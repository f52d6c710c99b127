"""Every key of the stack's DynamoDB table.

The values are stored data, and template.yaml grants rights by partition, so none of them may change.
"""

from datetime import date, datetime
from hashlib import sha256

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

# Partitions whose sort key is a channel's name.
CHANNELS = "channel"
CHANNEL_STATES = "channel-state"

OUTBOX = "outbox"
OWNERS = "owner"  # by workload
LAST_CYCLES = "last-cycle"  # by controller
CONTROL = "control"  # the pauses
APPLYSETS = "applyset"  # by a document's title
HISTORY = "history"
DRY_RUNS = "dry-run"
DRY_RUN_INDEXES = "dry-run-index"
DEBOUNCE = "debounce"
FORWARDER_STATES = "forwarder-state"  # by `forwarder`

# Partitions of one policy or scheduler. Each is a function of its name.
policy_revisions = "policy#{}".format
notices = "notice/{}/{}/{}".format  # also of its UID and its revision; the sort key is a pod's UID
scheduler_versions = "version/{}".format
operations = "operation/{}".format
heartbeats = "heartbeat/{}".format
allocations = "allocation/{}".format
refused_allocations = "refused-allocation/{}".format
announced = "announced/{}".format  # the sort key is a room's name
forwarder_outbox = "forwarder-outbox/{}".format  # of a `forwarder`

# Sort keys.
policy_lease = "policy/{}".format
fleet_lease = "scheduler/{}".format
validation_lease = "validation/{}".format
revision = "{:09}".format
debounce = "{}/{}".format  # of a cause and a scheduler

# Single items, as a partition and a sort key.
SIGNING_KEY = ("signing-key", "rooms")

DOCTOR = "_doctor"  # the item that the doctor probes; no document can have this name
LAST = "\x7f"  # sorts after every character of a key


def pause(policy: str) -> str:
    return f"pause/{policy}" if policy else "pause"


def forwarder(scheduler: str, name: str) -> str:
    """A forwarder's name may be any text, of any length."""
    return f"{scheduler}/{sha256(name.encode(errors='replace')).hexdigest()[:16]}"


def forwarder_call(due: datetime, room: str = LAST, sequence: int = 0) -> str:
    """Without `room`, it sorts after every call that is due by then."""
    return f"{show_time(due)}#{room}#{sequence:012}"


def refused_allocation(at: datetime, key: str = "") -> str:
    """The tries of one key within a minute share an item. Without `key`, it sorts before all of that minute."""
    return show_time(at.replace(second=0)) + (f"#{sha256(key.encode()).hexdigest()[:32]}" if key else "")


def dry_run_entry(day: date, policy: str = "", part: str = "") -> str:
    """Without `policy`, the prefix of all the day's entries."""
    return f"{day.isoformat()}#{policy}" + (f"#{part}" if part else "")


def history_entry(created_at: datetime, operation: str, pod: str = "") -> str:
    """Without `pod`, the prefix of all the operation's entries."""
    return f"{show_time(created_at)}#{operation}#{pod}"


def outbox_entry(operation: str, channel: str, part: object) -> str:
    return f"{operation}/{channel}/{part}"
