"""`pause` and `resume`, from the console or the command line. `resume` also overrules guards."""

from datetime import timedelta

from msgspec.structs import replace

from podsteward.model.durations import show_time
from podsteward.model.errors import BadInput
from podsteward.model.text import quote, suggest
from podsteward.rules.reaper.guards.loop import reset_loop
from podsteward.rules.reaper.policy import ENVIRONMENT_POLICY
from podsteward.rules.reaper.state import PolicyState
from podsteward.runtime import clock
from podsteward.store.control import PauseRepository
from podsteward.store.policies import PolicyRepository, StoredPolicy
from podsteward.store.reaper_state import ReaperStateRepository

_GUARD_STANDS = "No guard is overruled; for a mass match, add --mass-match."


def pause_removal(
    policy: str | None,
    span: timedelta | None,
    note: str,
    policies: PolicyRepository,
    states: ReaperStateRepository,
    pause: PauseRepository,
) -> str:
    """Pause one policy, or else the whole stack. Says what was done."""
    if policy is not None:
        _find_policy(policy, policies, states)
    now = clock.now()
    standing = pause.pause(now, note, policy or "", span)
    end = f" until {show_time(standing.until)}" if standing.until else ""
    kept = "" if standing.since == now else " That pause stood already, and is longer; to shorten it, resume first."
    return f"{f'The policy {policy}' if policy else 'All removal'} is paused{end}, queued operations too.{kept}"


def resume_removal(
    policy: str | None,
    owner: str | None,
    policies: PolicyRepository,
    states: ReaperStateRepository,
    pause: PauseRepository,
    *,
    mass_match: bool | None = None,
) -> str:
    """With neither a policy nor an owner, end the stack's pause. Says what was done.

    For a policy, `mass_match` chooses between overruling that guard and ending its pause. If it is not given, a policy
    that had a pause is only resumed: whoever comes after the pause has ended, or twice, must not overrule a guard.
    """
    now, done = clock.now(), []
    if policy and not mass_match and pause.resume_policy(policy, now):
        done.append(f"The policy {policy} is resumed. {_GUARD_STANDS}")
    elif policy is not None and mass_match is False:
        _find_policy(policy, policies, states)
        done.append(f"The policy {policy} was not paused. {_GUARD_STANDS}")
    elif policy is not None:
        done.append(_accept_mass_match(policy, policies, states))
    if owner is not None:
        done.append(_reset_loop(owner, states))
    if is_whole_stack := not done:
        pause.resume()
        done.append("Removal is resumed.")
    standing = (why for name, why in pause.all(now).items() if is_whole_stack or name in ("", policy))
    return " ".join([*done, *(f"But {why}." for why in standing)])


def _find_policy(name: str, policies: PolicyRepository, states: ReaperStateRepository) -> StoredPolicy | None:
    stored = policies.get(name) if name else None
    # The environment policy is not stored, so only its state shows that it exists.
    if not stored and not (name == ENVIRONMENT_POLICY and states.has_policy(name)):
        known = [one.name for one in policies.all()]
        raise BadInput(f"policy: there is no policy {quote(name)}; {suggest(name, known)}")
    return stored


def _accept_mass_match(name: str, policies: PolicyRepository, states: ReaperStateRepository) -> str:
    stored = _find_policy(name, policies, states)
    fingerprint = stored.load().fingerprint if stored else None

    def accept(state: PolicyState) -> PolicyState:
        return replace(state.for_settings(fingerprint or state.fingerprint, clock.now()), mass_match_accepted=True)

    states.change_policy(name, stored.uid if stored else "", accept, take_over=True)
    return f"The policy {name} may remove pods despite its mass match, until the match ends or the policy changes."


def _reset_loop(name: str, states: ReaperStateRepository) -> str:
    looping = [owner for owner, stored in states.all_owners().items() if stored.value.rounds]
    if name not in looping:
        raise BadInput(f"owner: the loop guard has no record of {quote(name)}; {suggest(name, looping[:50])}")
    states.change_owner(name, reset_loop, clock.now())
    return f"The loop guard starts afresh for {name}."
