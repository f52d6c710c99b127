"""`podsteward pause` and `podsteward resume`."""

from typing import Annotated

import typer

from podsteward.cli import options
from podsteward.cli.output import say
from podsteward.stack.files import DEFAULT_STACK


def register(app: typer.Typer) -> None:
    app.command(epilog=options.examples('podsteward pause --note "zone outage"'), rich_help_panel="Manage")(pause)
    epilog = options.examples(
        "podsteward resume",
        "podsteward resume --policy rolling-restart",
        "podsteward resume --owner shop/Deployment/web",
    )
    app.command(epilog=epilog, rich_help_panel="Manage")(resume)


def pause(
    note: Annotated[str, typer.Option(help="Why; shown wherever the pause holds a pod.")] = "",
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """Stop all removal of pods and rooms, queued operations too."""
    from podsteward.admin.deployment import open_stack
    from podsteward.runtime import clock
    from podsteward.store.control import PauseRepository

    PauseRepository(open_stack(stack, profile, region).table).pause(clock.now(), note)
    say("All removal is paused, queued operations too. `podsteward resume` ends the pause.")


def resume(
    policy: Annotated[str | None, typer.Option(help="Let this policy remove pods despite a mass match.")] = None,
    owner: Annotated[str | None, typer.Option(help="Let the loop guard try NAMESPACE/KIND/NAME again.")] = None,
    stack: options.StackOption = DEFAULT_STACK,
    profile: options.ProfileOption = None,
    region: options.RegionOption = None,
) -> None:
    """End a pause; or, with an option, overrule one guard and leave a pause as it is."""
    from podsteward.admin.deployment import open_stack
    from podsteward.controllers.reaper.resume import resume_removal
    from podsteward.store.control import PauseRepository
    from podsteward.store.policies import PolicyRepository
    from podsteward.store.reaper_state import ReaperStateRepository

    table = open_stack(stack, profile, region).table
    say(resume_removal(policy, owner, PolicyRepository(table), ReaperStateRepository(table), PauseRepository(table)))
