"""`sandbox`: the whole stack, running on this machine."""

import shlex
import shutil
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from podsteward.cli.options import command
from podsteward.model.errors import BadInput
from podsteward.model.text import quote
from podsteward.sandbox import Sandbox
from podsteward.sandbox.automation import Automation
from podsteward.sandbox.game_servers import GameServers
from podsteward.stack import rbac

app = typer.Typer()

_EXPORTED = ("AWS_", "KUBECONFIG", "NO_PROXY", "no_proxy", "PROMETHEUS_HOSTS")


@command(
    app,
    "podsteward sandbox",
    "podsteward sandbox --port 8080 --rooms duels --set PodStatuses=Evicted",
    "podsteward sandbox --game-server 'python3 examples/game-server/server.py'",
)
def sandbox_(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The API's port on 127.0.0.1; 0 takes a free one.")] = 0,
    rooms: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMESPACE", help="Make it, and grant it for rooms. Repeatable.", show_default="arena"),
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A stack parameter. Repeatable.")
    ] = None,
    tick: Annotated[float, typer.Option(min=0.5, max=3600, help="Seconds between two runs of each schedule.")] = 5,
    game_server: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run this here for each room, with its pod's variables.")
    ] = None,
) -> None:
    """Run a live stack, its API and a real Kubernetes API server on loopback, until Ctrl-C.

    It needs no AWS account and no Docker, and prints how to reach it with curl, kubectl and podsteward.
    """
    namespaces, server = rooms or ["arena"], _command(game_server) if game_server else None
    rbac.manifests(rooms=namespaces)  # refuses a bad name before anything has started
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as running:
        sandbox = running.enter_context(Sandbox({"DryRun": "false"} | _parameters(settings or []), api_port=port))
        for namespace in namespaces:
            sandbox.grant_rooms(namespace)
        running.enter_context(Automation(sandbox, tick))
        if server:
            running.enter_context(GameServers(sandbox, server))
        print(_instructions(sandbox, namespaces), flush=True)
        while True:
            time.sleep(1)
            sandbox.control_plane.check()
            sandbox.aws.calls.clear()  # only tests read them


def _parameters(settings: list[str]) -> dict[str, str]:
    if bad := [setting for setting in settings if "=" not in setting]:
        raise BadInput(*(f"--set: {quote(setting)} has no value; write it like MaxDuration=1h" for setting in bad))
    return {name.strip(): value for name, _, value in (setting.partition("=") for setting in settings)}


def _command(text: str) -> list[str]:
    """Split the command, and make its paths absolute, since it runs in another folder."""
    try:
        program, *arguments = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"--game-server: {quote(text)} is not a command; check its quotes") from error
    if not (found := shutil.which(program)):
        raise BadInput(f"--game-server: there is no program {quote(program)}; give its path")
    return [
        str(Path(found).absolute()),
        *(str(Path(one).absolute()) if Path(one).is_file() else one for one in arguments),
    ]


def _instructions(sandbox: Sandbox, namespaces: list[str]) -> str:
    """Write env.sh, and return the text that says how to use it."""
    folder, url = sandbox.processes.folder, sandbox.stack.outputs.get("ApiUrl", "")
    variables = {name: value for name, value in sandbox.operator_env.items() if name.startswith(_EXPORTED)}
    variables |= {"PODSTEWARD_STACK": sandbox.stack.name, "API_URL": url}
    signed = (
        f"curl -sS --aws-sigv4 aws:amz:{sandbox.stack.region}:execute-api"
        ' --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" -H "X-Amz-Security-Token: $AWS_SESSION_TOKEN"'
    )
    script = [
        "unset AWS_PROFILE AWS_DEFAULT_PROFILE",
        *(f"export {name}={shlex.quote(value)}" for name, value in sorted(variables.items())),
        f'signed() {{ {signed} "$@"; }}',
    ]
    (folder / "env.sh").write_text("\n".join(script) + "\n")
    return f"""\
The sandbox is running. Ctrl-C ends it and removes its files.

  API         {url or "none, since Rooms is false"}
  kubeconfig  {sandbox.kubeconfig}
  logs        {folder}/*.log
  rooms in    {", ".join(namespaces)}

In another terminal, this sets KUBECONFIG, API_URL and dummy AWS credentials, and defines `signed`, a curl that signs:

  . {shlex.quote(str(folder / "env.sh"))}

  kubectl get nodes
  podsteward apply -f examples/game-server/scheduler.yaml
  signed "$API_URL/schedulers/arena/rooms"
  signed -X POST "$API_URL/scheduler/arena/rooms/allocate"
"""
