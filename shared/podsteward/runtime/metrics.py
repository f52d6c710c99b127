"""CloudWatch metrics, written to the log in the embedded format.

Each metric and dimension value is billed by the month, so dimensions come from short fixed lists, never from names.
"""

from collections.abc import Mapping

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

NAMESPACE = "podsteward"
_UNITS = {"CycleTime": MetricUnit.Seconds}


class Metrics:
    def __init__(self, stack: str) -> None:
        self._stack = stack

    def emit(self, values: Mapping[str, float], **dimensions: str) -> None:
        """Metrics are written at every log level, or a quiet stack would raise no alarms."""
        metrics = EphemeralMetrics(namespace=NAMESPACE)
        for name, dimension in {"Stack": self._stack, **dimensions}.items():
            metrics.add_dimension(name, dimension)
        for name, value in values.items():
            metrics.add_metric(name, _UNITS.get(name, MetricUnit.Count), value)
        metrics.add_metadata("level", "INFO")  # every line of the log has a level and a message
        metrics.add_metadata("message", "metrics")
        metrics.flush_metrics()

    def emit_by(self, name: str, dimension: str, values: Mapping[str, float]) -> None:
        for label, value in values.items():
            self.emit({name: value}, **{dimension: label})
