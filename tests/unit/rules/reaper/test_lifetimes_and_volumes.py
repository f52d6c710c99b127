"""`rules.ttlKey`, and the volumes that `local-storage` can except."""

import pytest

from podsteward.model.errors import BadInput
from podsteward.model.pod import SAFE_TO_EVICT_VOLUMES
from tests.support.pods import ago, codes, decision, explained, pod, policy, text, unguarded

TTL = unguarded(rules={"ttlKey": "janitor/ttl"})


@pytest.mark.parametrize("place", ["labels", "annotations"])
@pytest.mark.parametrize(
    ("lifetime", "verdict", "warns"),
    [
        *(
            (over, "remove", False)
            for over in ("90m", "2d", "1w", "1w1d", "691199s", "2026-06-09", "2026-06-10T110000Z")
        ),
        *((left, "spared", False) for left in ("9d", "2w", "1w2d", "forever", "2026-06-10", "2026-06-10T130000Z")),
        *((odd, "spared", True) for odd in ("", "0", "0s", "5", "-1h", "soon", "1.5w", "1y", "99999w", "2026-13-01")),
    ],
)
def test_a_lifetime(place, lifetime, verdict, warns):
    found = decision(TTL, pod(age="8d1h", **{place: {"janitor/ttl": lifetime}}))
    assert (found.verdict, codes(found), bool(found.unreadable)) == (verdict, ["ttl-key"], warns)


def test_a_lifetime_counts_from_the_creation_and_says_when_it_ends():
    subject = pod(age="2h", annotations={"janitor/ttl": "3h"}, status={"startTime": ago("9h")})
    assert explained(TTL, subject)["due"] == "2026-06-10T13:00:00Z"


def test_a_pod_without_a_lifetime_is_spared():
    found = decision(TTL, pod(age="900d"))
    assert (found.verdict, found.unreadable) == ("spared", [])


def test_weeks_stay_unreadable_in_an_override():
    overridden = unguarded(rules={"maxDuration": "90d"}, overrides={"maxDuration": {}})
    assert decision(overridden, pod(age="30d", annotations={"pod-reaper/max-duration": "1w"})).verdict == "spared"


VOLUMES = [
    {"name": "istio-envoy", "emptyDir": {"medium": "Memory"}},
    {"name": "istio-data", "emptyDir": {}},
    {"name": "pages", "emptyDir": {"medium": "HugePages-2Mi"}},
    {"name": "logs", "hostPath": {}},
]


@pytest.mark.parametrize(
    ("setting", "protecting"),
    [
        (True, ["istio-envoy", "istio-data", "pages", "logs"]),
        ("yes", ["istio-envoy", "istio-data", "pages", "logs"]),
        (False, []),
        ("off", []),
        ({"exceptVolumes": ["istio-*"]}, ["pages", "logs"]),
        ({"exceptMedia": ["Memory"]}, ["istio-data", "pages", "logs"]),
        ({"honorSafeToEvictLocalVolumes": True}, ["istio-envoy", "pages"]),
        ({"exceptVolumes": "istio-data, logs", "exceptMedia": ["Memory", "HugePages"]}, []),
    ],
)
def test_volumes_can_be_excepted(setting, protecting):
    subject = pod(volumes=VOLUMES, annotations={SAFE_TO_EVICT_VOLUMES: "istio-data, logs"})
    found = decision(unguarded(rules={"maxDuration": "1h"}, protections={"localStorage": setting}), subject)
    assert found.verdict == ("protected" if protecting else "remove")
    assert [volume["name"] for volume in VOLUMES if f"{volume['name']} (" in text(found)] == protecting
    assert ("protections.localStorage.exceptVolumes" in text(found)) == bool(protecting)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"exceptMedia": ["memory"]}, "did you mean Memory?"),
        ({"exceptVolumes": []}, "at least one"),
        ("a", "true, false"),
    ],
)
def test_a_wrong_exception_is_refused(setting, message):
    with pytest.raises(BadInput, match=message):
        policy(rules={"maxDuration": "1h"}, protections={"localStorage": setting})
