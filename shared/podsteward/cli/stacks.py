"""Running one command on several stacks, side by side. One stack's failure stops no other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import typer

from podsteward.admin.deployment import Deployment
from podsteward.cli.output import Transcript, print_json, report, say, working
from podsteward.documents.stacks import StackEntry, parse_stack, read_stacks_file
from podsteward.model.errors import BadInput, ExternalError
from podsteward.model.meta import Json
from podsteward.model.text import count

STACKS_AT_ONCE = 16
Work = Callable[[Deployment], "StackResult | None"]


@dataclass(frozen=True)
class StackResult:
    """How a command ended on one stack, if not well: a word for the summary, and the exit status."""

    word: str
    status: int


@dataclass
class _Run:
    deployment: Deployment
    transcript: Transcript
    ending: StackResult | None = None
    error: BadInput | ExternalError | None = None


@dataclass(frozen=True)
class Stacks:
    deployments: Sequence[Deployment]
    are_several: bool  # a file counts as several even with one stack, so that its output keeps one form

    @classmethod
    def named(cls, names: Sequence[str], file: str | None, profile: str | None, region: str | None) -> "Stacks":
        """`profile` and `region` are for the stacks that do not have their own."""
        entries: list[StackEntry] = [*map(parse_stack, names), *(read_stacks_file(file) if file else ())]
        places = dict.fromkeys((entry.name, entry.profile or profile, entry.region or region) for entry in entries)
        return cls([Deployment(*place) for place in places], are_several=len(entries) > 1 or bool(file))

    def each(self, work: Work, *, as_json: bool = False) -> None:
        """Raises typer.Exit with the highest of the stacks' exit statuses."""
        if not self.are_several:
            raise typer.Exit(ending.status if (ending := work(self.deployments[0])) else 0)
        runs = [_Run(deployment, Transcript(str(deployment))) for deployment in self.deployments]
        with ThreadPoolExecutor(STACKS_AT_ONCE) as pool:
            for run, running in [(run, pool.submit(_carry_out, run, work)) for run in runs]:
                with working(f"Waiting for {run.deployment}"):
                    running.result()
                _show(run, as_json=as_json)
        if as_json:
            print_json({"stacks": list(map(_as_json, runs))})
        else:
            say(_summary(runs))
        raise typer.Exit(max(run.ending.status if run.ending else 0 for run in runs))


def _carry_out(run: _Run, work: Work) -> None:
    try:
        with run.transcript.recording():
            run.ending = work(run.deployment)
    except (BadInput, ExternalError) as error:
        run.error = error
    except Exception as error:  # such as an item that was edited by hand
        run.error = ExternalError(f"unexpected {error!r}; run the command for this stack alone to see more")


def _show(run: _Run, *, as_json: bool) -> None:
    if not as_json:
        say(f"== {run.deployment}")
    for step in run.transcript.steps:
        step()
    if run.error:
        run.ending = StackResult("failed", report(run.error, str(run.deployment)))
    if not as_json:
        say()


def _as_json(run: _Run) -> Json:
    deployment = run.deployment
    return {
        "stack": deployment.name,
        "region": deployment.region,
        "profile": deployment.profile,
        "ok": run.ending is None,
        "error": run.error and str(run.error),
        "result": run.transcript.json,
    }


def _summary(runs: Sequence[_Run]) -> str:
    by_word: dict[str, list[str]] = {}
    for run in runs:
        by_word.setdefault(run.ending.word if run.ending else "ok", []).append(str(run.deployment))
    parts = [
        f"{len(by_word.pop('ok', ()))} ok",
        *(f"{len(own)} {word} ({' '.join(own)})" for word, own in by_word.items()),
    ]
    return f"{count(len(runs), 'stack')}: {', '.join(parts)}"
