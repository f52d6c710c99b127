"""The labels that make a pod a game room. They are stored data: their names and values never change meaning."""

PREFIX = "podsteward/"
SCHEDULER = "podsteward/scheduler"
VERSION = "podsteward/version"
STATUS = "podsteward/status"
STACK = "podsteward/stack"
VALIDATION = "podsteward/validation"

# Annotations that are set when the pod is made.
FORMAT = "podsteward/format"
READINESS = "podsteward/readiness"  # a room is judged as it was made, whatever later versions say
MAX_MATCHES = "podsteward/max-matches"  # likewise; older rooms lack it
VALIDATES = "podsteward/trial"  # on a validation room: the id of the change that it validates

# Annotations that are written in the same patch as the status.
STATUS_SINCE = "podsteward/status-since"
RUNNING_MATCHES = "podsteward/running-matches"
ALLOCATED_AT = "podsteward/allocated-at"
IDEMPOTENCY_KEY = "podsteward/idempotency-key"
ALLOCATIONS = "podsteward/allocations"  # JSON; see `rules.rooms.slots`

# The labels that a room sets on itself, as JSON. As real labels they could join it to a Service or a NetworkPolicy.
OWN_LABELS = "podsteward/room-labels"

CURRENT_FORMAT = "1"
IN_USE = frozenset({"allocated", "active", "occupied"})
USED = "podsteward/used"  # stays when the room is free again
LAST_REPORT = "podsteward/last-report"
