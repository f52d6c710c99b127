"""Which pods a cycle announces, holds, removes, and withdraws the notice of."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podsteward.controllers.reaper.cycle import target_of
from podsteward.model.errors import BadInput
from podsteward.model.operation import MAX_TARGETS
from podsteward.rules.reaper.state import Notice, ReaperState
from tests.support.pods import MINUTE, NOW, budget, holds, plan, pod, policy, removed, unguarded

OLD = {"maxDuration": "1h"}
WARNS = unguarded(rules=OLD, notice="30m")


def standing(paused=None, **minutes_ago):
    notices = {f"ns-{name}": Notice(NOW - minutes * MINUTE) for name, minutes in minutes_ago.items()}
    return ReaperState(pauses={"": paused} if paused else {}, notices={"test": notices})


def announced(found):
    return [one.pod.name for one in found.notices]


def test_a_pod_is_announced_once_and_goes_when_its_notice_has_run():
    found = plan(WARNS, pod("new"), pod("waits"), pod("due"), state=standing(waits=29, due=30))
    assert (announced(found), removed(found), found.withdrawn) == (["new"], ["due"], set())
    assert holds(found) == {"new": ["notice"], "waits": ["notice"]}
    assert "stays until 2026-06-10T12:01:00Z" in found.decisions["ns/waits"].reasons[-1].message
    assert [reason.code for reason in target_of(found.notices[0]).reasons] == ["max-duration"]


def test_a_notice_is_withdrawn_when_its_pod_recovers_is_protected_or_has_gone():
    cluster = [pod("well", age="1m"), pod("kept", annotations={"karpenter.sh/do-not-disrupt": "true"}), pod("held")]
    found = plan(WARNS, *cluster, budget(allowed=0), state=standing(well=40, kept=40, gone=40, held=40))
    assert (found.withdrawn, found.notices, found.removals) == ({"ns-well", "ns-kept", "ns-gone"}, [], [])


def test_caps_and_budgets_delay_no_notice_and_a_notice_uses_none_of_them():
    capped = unguarded(rules=OLD, notice="30m", guards={"caps": {"perCycle": 1}}, order="name")
    found = plan(capped, pod("a"), pod("b"), pod("c"), budget(allowed=1), state=standing(b=40))
    assert (announced(found), removed(found)) == (["a", "c"], ["b"])


def test_nobody_is_told_during_a_pause_or_a_mass_match():
    cluster = [pod(f"p{n}", owner=f"app{n}") for n in range(12)]
    assert announced(plan(WARNS, *cluster, state=standing(paused="paused"))) == []
    assert announced(plan(policy(rules=OLD, notice="30m"), *cluster)) == []
    assert len(announced(plan(WARNS, *cluster))) == 12


def test_notices_and_removals_together_fit_one_operation_and_take_turns():
    cluster = [pod(f"p{n}") for n in range(MAX_TARGETS + 100)]
    first, second = (plan(WARNS, *cluster, state=standing(p0=40), seed=seed) for seed in "ab")
    assert (len(first.removals), len(first.notices)) == (1, MAX_TARGETS - 1)
    assert set(announced(first)) != set(announced(second))


def test_a_pod_that_chance_picked_stays_picked():
    rarely = unguarded(rules={"chaosChance": 1e-9}, notice="30m")
    assert removed(plan(rarely, pod("picked"), pod("other"), state=standing(picked=30))) == ["picked"]


def test_chaos_picks_no_more_while_notices_stand_and_lets_off_a_pod_that_a_guard_holds():
    often = unguarded(rules={"chaosChance": 0.9}, notice="30m", guards={"caps": {"perCycle": 1}}, order="name")
    found = plan(often, *map(pod, "abcdefgh"), state=standing(a=30, b=30, c=5))
    assert (removed(found), announced(found), found.withdrawn) == (["a"], [], {"ns-b"})


def test_a_strategy_announces_only_the_pods_that_it_would_remove():
    nodes = [{"kind": "Node", "metadata": {"name": name}} for name in "ab"]
    for node in nodes:
        node["status"] = {"allocatable": {"pods": "10", "cpu": "1", "memory": "1Gi"}}
    cluster = [*nodes, *(pod(f"p{n}", nodeName="a") for n in range(9))]
    strategies = {"LowNodeUtilization": {"thresholds": {"pods": 20}, "targetThresholds": {"pods": 60}}}
    going = removed(plan(unguarded(strategies=strategies), *cluster))
    assert announced(plan(unguarded(strategies=strategies, notice="30m"), *cluster)) == going
    assert len(going) == 3
    capped = unguarded(strategies=strategies, notice="30m", guards={"caps": {"perCycle": 1}})
    later = plan(capped, *cluster, state=standing(**dict.fromkeys(going, 30)))
    assert (removed(later), announced(later), later.flagged) == (going[:1], [], {f"ns-{name}" for name in going})


def test_the_channel_is_the_namespace_s_or_else_the_policy_s():
    labelled = {"kind": "Namespace", "metadata": {"name": "shop", "labels": {"team": "red"}}}
    cluster = [labelled, pod("a", "shop"), pod("b", labels={"team": "blue"})]
    by_label = unguarded(rules=OLD, notify={"namespaceLabel": "team", "channel": "platform"})
    assert plan(by_label, *cluster).channels == {"shop-a": "red", "ns-b": "platform"}
    assert set(plan(unguarded(rules=OLD, notify="platform"), *cluster).channels.values()) == {"platform"}


@given(st.lists(st.tuples(st.integers(1, 20), st.booleans(), st.booleans()), max_size=15))
def test_a_pod_goes_only_after_every_cycle_of_a_whole_notice_has_flagged_it(cycles):
    """Each cycle comes some minutes later, finds the pod ill or well, and its notice may be lost on the way."""
    unready, now, notices, told_at = unguarded(rules={"maxUnready": "1m"}, notice="30m"), NOW, {}, None
    for minutes, ill, written in cycles:
        now += minutes * MINUTE
        found = plan(unready, pod(ready=not ill), now=now, state=ReaperState(notices={"test": notices}))
        assert bool(found.removals) == bool(ill and told_at and now - told_at >= timedelta(minutes=30))
        notices = {uid: notice for uid, notice in notices.items() if uid not in found.withdrawn}
        notices |= {one.pod.uid: Notice(now) for one in found.notices if written}
        told_at = (told_at or (now if written else None)) if ill else None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"notice": "0"}, "notice: must be from 1s to 365d"),
        ({"notice": 30}, "is not a duration"),
        ({"notify": {}}, "notify: is empty"),
        ({"notify": "https://example.com/hook"}, r"notify: a URL is a secret[^/]*$"),
        ({"notify": {"namespaceLabel": "https://example.com/hook"}}, r"notify: a URL is a secret[^/]*$"),
        ({"notify": {"namespaceLable": "team"}}, "did you mean namespaceLabel"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(BadInput, match=message):
        policy(rules=OLD, **settings)
