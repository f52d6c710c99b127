"""The settings that the template gives to every function."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from podsteward.documents.variables import LOG_LEVELS, Variables, one_of, parse_switch
from podsteward.model.selectors import check_dns_label
from podsteward.model.text import split_list


@dataclass(frozen=True)
class StackSettings:
    name: str
    cluster: str
    table: str
    dry_run: bool = True
    log_level: int = logging.INFO
    add_queue: str = ""
    remove_queue: str = ""
    namespaces: tuple[str, ...] = ()  # the only ones that the reaper may read; empty means all
    api_url: str = ""
    event_bus: str = ""
    health_function: str = ""
    upkeep_function: str = ""
    notifier_function: str = ""
    forwarder_function: str = ""  # empty without Forwarders=true
    webhook_hosts: tuple[str, ...] = ()  # the only ones that the notifier may call; empty means any
    prometheus_hosts: tuple[str, ...] = ()  # the same for the reaper
    forwarder_hosts: tuple[str, ...] = ()  # and for the forwarder


def load_stack_settings(environment: Mapping[str, str]) -> StackSettings:
    variables = Variables(environment)
    settings = StackSettings(
        name=variables.require("STACK_NAME"),
        cluster=variables.require("CLUSTER_NAME"),
        table=variables.require("TABLE_NAME"),
        dry_run=variables.read("DRY_RUN", parse_switch, True),
        log_level=LOG_LEVELS[variables.read("LOG_LEVEL", one_of(LOG_LEVELS), "Info")],
        add_queue=variables.read("ADD_QUEUE_URL", str, ""),
        remove_queue=variables.read("REMOVE_QUEUE_URL", str, ""),
        namespaces=variables.read("WATCH_NAMESPACES", lambda text: tuple(map(check_dns_label, split_list(text))), ()),
        api_url=variables.read("ROOMS_API_URL", str, ""),
        event_bus=variables.read("EVENT_BUS_NAME", str, ""),
        health_function=variables.read("HEALTH_FUNCTION", str, ""),
        upkeep_function=variables.read("UPKEEP_FUNCTION", str, ""),
        notifier_function=variables.read("NOTIFIER_FUNCTION", str, ""),
        forwarder_function=variables.read("FORWARDER_FUNCTION", str, ""),
        forwarder_hosts=variables.read("FORWARDER_HOSTS", split_list, ()),
        webhook_hosts=variables.read("WEBHOOK_HOSTS", split_list, ()),
        prometheus_hosts=variables.read("PROMETHEUS_HOSTS", split_list, ()),
    )
    variables.finish()
    return settings
