"""CloudWatch metrics, written to the log in the embedded format.

Each metric and dimension value is billed by the month, so dimensions come from short fixed lists, never from names.
"""

from collections.abc import Mapping

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from podsteward.runtime.bootstrap import Stack

NAMESPACE = "podsteward"
_UNITS = {"CycleTime": MetricUnit.Seconds}


def emit(stack: Stack, values: Mapping[str, float], **dimensions: str) -> None:
    """The log level has no say in this, or a quiet stack would raise no alarms."""
    metrics = EphemeralMetrics(namespace=NAMESPACE)
    for name, dimension in {"Stack": stack.settings.name, **dimensions}.items():
        metrics.add_dimension(name, dimension)
    for name, value in values.items():
        metrics.add_metric(name, _UNITS.get(name, MetricUnit.Count), value)
    metrics.add_metadata("level", "INFO")  # as every line of the log has
    metrics.add_metadata("message", "metrics")
    metrics.flush_metrics()


def emit_by(stack: Stack, name: str, dimension: str, values: Mapping[str, float]) -> None:
    for label, value in values.items():
        emit(stack, {name: value}, **{dimension: label})
