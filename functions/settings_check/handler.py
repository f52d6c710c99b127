"""Checks the reaper's settings for CloudFormation, so that a mistake fails the deploy and not the first cycle."""

from typing import Any

from podsteward.admin.settings_check import handle_request


def handler(event: dict[str, Any], context: object) -> None:
    handle_request(event)
