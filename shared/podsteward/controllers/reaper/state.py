"""The reaper's memory in the table, and the two ways in which an operator overrules a guard."""

from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from podsteward.controllers.reaper.policies import load_stored
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.guards.loop import reset_loop
from podsteward.rules.reaper.state import OwnerState, PolicyState, ReaperState
from podsteward.runtime import clock
from podsteward.runtime.bootstrap import Stack
from podsteward.runtime.pause import resume, why_paused
from podsteward.store.records import Records

OWNER_KEPT = timedelta(days=7)


def owner_records(stack: Stack) -> Records[OwnerState]:
    return Records(stack.table, "owner", OwnerState)


def policy_records(stack: Stack) -> Records[PolicyState]:
    return Records(stack.table, "policy-memory", PolicyState)


def load_state(stack: Stack, *, owners: bool) -> ReaperState:
    return ReaperState(
        owners={name: stored.value for name, stored in owner_records(stack).all().items()} if owners else {},
        policies={name: stored.value for name, stored in policy_records(stack).all().items()},
        paused=why_paused(stack),
    )


def change_policy_memory(stack: Stack, name: str, edit: Callable[[PolicyState], PolicyState]) -> None:
    policy_records(stack).change(name, lambda memory: edit(memory or PolicyState()))


def change_owner_memory(stack: Stack, name: str, edit: Callable[[OwnerState], OwnerState], now: datetime) -> None:
    owner_records(stack).change(name, lambda memory: edit(memory or OwnerState()), now + OWNER_KEPT)


def resume_removal(stack: Stack, policy: str | None, owner: str | None) -> str:
    """Overrule the guard that is named; with none named, end the pause. Says what was done."""
    done = [_accept_mass_match(stack, policy)] if policy is not None else []
    done += [_forgive_owner(stack, owner)] if owner is not None else []
    if not done:
        resume(stack)
    return " ".join(done) or "Removal goes on."


def _accept_mass_match(stack: Stack, name: str) -> str:
    fingerprints = {name: stored.value.fingerprint for name, stored in policy_records(stack).all().items()}
    fingerprints |= {policy.name: policy.fingerprint for policy in load_stored(stack).policies}
    if name not in fingerprints:
        raise BadInput(f"policy: there is no policy {quote(name)}; {suggest(name, fingerprints)}")

    def accept(memory: PolicyState) -> PolicyState:
        return replace(memory.for_settings(fingerprints[name], clock.now()), mass_match_accepted=True)

    change_policy_memory(stack, name, accept)
    return f"The policy {name} goes on despite its mass match, until the match ends or the policy changes."


def _forgive_owner(stack: Stack, name: str) -> str:
    looping = [owner for owner, stored in owner_records(stack).all().items() if stored.value.rounds]
    if name not in looping:
        raise BadInput(f"owner: the loop guard has no record of {quote(name)}; {suggest(name, looping[:50])}")
    change_owner_memory(stack, name, reset_loop, clock.now())
    return f"The loop guard starts afresh for {name}."
