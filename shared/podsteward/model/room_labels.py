"""The labels that make a pod a game room. They are stored data: their names and values never change meaning."""

PREFIX = "podsteward/"
SCHEDULER = "podsteward/scheduler"
VERSION = "podsteward/version"
STATUS = "podsteward/status"
STACK = "podsteward/stack"
VALIDATION = "podsteward/validation"

IN_USE = frozenset({"allocated", "active", "occupied"})
