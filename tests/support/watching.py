"""What the template's alarms, dashboard and queries ask for, and what the functions emit."""

import json
import re
from collections import defaultdict
from operator import ge, lt

from podsteward.model.durations import show_time
from podsteward.runtime import clock

_STATISTICS = {"Sum": sum, "Minimum": min, "Maximum": max, "Average": lambda values: sum(values) / len(values)}
_COMPARISONS = {"GreaterThanOrEqualToThreshold": ge, "LessThanThreshold": lt}
_QUERY_WORDS = {"fields", "filter", "sort", "stats", "limit", "count", "by", "and", "or", "in", "asc", "desc"}
_TEXT = r"""["'][^"']*["']"""


def tick():
    return {"scheduledTime": show_time(clock.now())}


def series(namespace, name, dimensions):
    return namespace, name, tuple(sorted(dimensions.items()))


def emitted(records):
    """The values of each series, read from the log as CloudWatch would."""
    values = defaultdict(list)
    for record in records:
        for block in record.get("_aws", {}).get("CloudWatchMetrics", ()):
            for names in block["Dimensions"]:
                for metric in block["Metrics"]:
                    dimensions = {name: record[name] for name in names}
                    values[series(block["Namespace"], metric["Name"], dimensions)] += record[metric["Name"]]
    return dict(values)


def alarms(stack):
    """By name, without the stack's."""
    return {one["AlarmName"].partition("/")[2]: one for one in stack.resources("AWS::CloudWatch::Alarm").values()}


def series_of_alarm(alarm):
    return series(alarm["Namespace"], alarm["MetricName"], {one["Name"]: one["Value"] for one in alarm["Dimensions"]})


def raised(stack, records):
    """The alarms on our own metrics that would be raised, if these records were all of their period."""
    values, found = emitted(records), set()
    for name, alarm in alarms(stack).items():
        if points := values.get(series_of_alarm(alarm)):
            if _COMPARISONS[alarm["ComparisonOperator"]](_STATISTICS[alarm["Statistic"]](points), alarm["Threshold"]):
                found.add(name)
        elif alarm["TreatMissingData"] == "breaching":
            found.add(name)
    return found


def widgets(stack, kind):
    (dashboard,) = stack.resources("AWS::CloudWatch::Dashboard").values()
    return [one["properties"] for one in json.loads(dashboard["DashboardBody"])["widgets"] if one["type"] == kind]


def series_used(stack):
    rows = [
        [cell for cell in row if isinstance(cell, str)] for one in widgets(stack, "metric") for row in one["metrics"]
    ]
    drawn = {series(row[0], row[1], dict(zip(row[2::2], row[3::2], strict=True))) for row in rows}
    return drawn | set(map(series_of_alarm, alarms(stack).values()))


def queries(stack):
    """Each query's log groups and text, the dashboard's too."""
    saved = stack.resources("AWS::Logs::QueryDefinition").values()
    source = r"SOURCE '([^']+)'"
    drawn = [(re.findall(source, one["query"]), re.sub(source, "", one["query"])) for one in widgets(stack, "log")]
    return [(one["LogGroupNames"], re.sub(r"(?m)^#.*", "", one["QueryString"])) for one in saved] + drawn


def fields_in(query):
    return set(re.findall(r"(?<![@\w])[a-z][\w.]*", re.sub(_TEXT, "", query))) - _QUERY_WORDS


def values_in(query):
    """The (field, value) pairs that it filters on, but for placeholders."""
    tests = re.findall(rf"(\w+) (?:=|in) ({_TEXT}|\[.*?\])", query)
    pairs = {(field, value[1:-1]) for field, values in tests for value in re.findall(_TEXT, values)}
    return {(field, value) for field, value in pairs if value != field.upper()}


def flattened(value, prefix=""):
    """A log record's fields, under the names that Logs Insights gives them."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{prefix}{key}.")
    else:
        yield prefix.removesuffix("."), value
