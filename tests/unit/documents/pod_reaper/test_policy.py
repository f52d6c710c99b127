import pytest

from podsteward.documents.pod_reaper.policy import read_env_file
from podsteward.model.errors import BadInput
from tests.support.pods import env_policy


def problems(**variables):
    with pytest.raises(BadInput) as refused:
        env_policy(**variables)
    return refused.value.problems


def test_the_policy_is_off_until_one_of_its_variables_is_set():
    assert env_policy(DRY_RUN="false", LOG_LEVEL="Debug", LOG_FORMAT="Fluentd", MAX_DURATION=" ", PATH="/") is None


BAD = {
    "MAX_DURATION": "soon",
    "MAX_UNREADY": "-5m",
    "CHAOS_CHANCE": "1.5",
    "POD_PHASE_STATUSES": "failed",
    "NAMESPACE": "a,b",
    "SCHEDULE": "* * *",
    "RUN_DURATION": "5",
    "GRACE_PERIOD": "x",
    "EVICT": "yes",
    "DRY_RUN": "perhaps",
    "MAX_PODS": "1.5",
    "POD_SORTING_STRATEGY": "tallest",
    "EXCLUDE_LABEL_KEY": "app",
    "REQUIRE_ANNOTATION_VALUES": "a",
    "LOG_LEVEL": "loud",
    "LOG_FORMAT": "xml",
    "RULES_ENABLED": "Durations",
    "HONOR_ANNOTATIONS": "no way",
    "PROTECTIONS": "min-replicas",
    "GUARDS": "lop",
    "TIME_WINDOWS": "Mon-Fri 09:00-17:00 Europe/Berlin",
}


def test_all_errors_come_at_once_each_under_its_variable():
    assert sorted(problem.partition(":")[0] for problem in problems(**BAD)) == sorted(BAD)


def test_a_value_for_a_rule_that_is_not_enabled_is_an_error():
    assert problems(RULES_ENABLED="Duration", MAX_UNREADY="5m")[0].startswith("MAX_UNREADY: is set, but RULES_ENABLED")


def test_time_windows_share_one_zone():
    assert "two time zones" in problems(TIME_WINDOWS="Mon TZ=Europe/Berlin; Tue TZ=Asia/Tokyo")[0]


def test_two_spellings_must_agree():
    assert "disagree" in problems(POD_STATUS_PHASES="Failed", POD_PHASE_STATUSES="Pending")[0]
    assert env_policy(POD_PHASE_STATUSES="Failed").profiles[0].rules.describe() == ["POD_PHASE_STATUSES=Failed"]


def test_a_label_value_cannot_add_to_the_selector():
    assert "not a valid label value" in problems(REQUIRE_LABEL_KEY="a", REQUIRE_LABEL_VALUES="x),b notin (y")[0]


def test_an_enabled_rule_with_no_default_is_warned_of():
    policy = env_policy(RULES_ENABLED="container_status, Duration", MAX_DURATION="1d")
    assert len(policy.warnings) == 1
    assert "CONTAINER_STATUSES" in policy.warnings[0]


@pytest.mark.parametrize(("grace", "seconds"), [("", None), ("0s", 0), ("300ms", 1), ("2m", 120)])
def test_grace_period(grace, seconds):
    assert env_policy(MAX_DURATION="1h", GRACE_PERIOD=grace).grace_seconds == seconds


def test_a_negative_cap_is_no_cap():
    assert env_policy(MAX_DURATION="1h", MAX_PODS="-3").guards.caps == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_an_env_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "# ours\r\nexport MAX_DURATION=\"1h\"\r\n\r\n POD_STATUSES = 'A, B' # two\r\nSCHEDULE=*/5 * * * *\r\nTZ=UTC"
    (tmp_path / "env").write_bytes(text.encode(encoding))
    values, warnings = read_env_file(tmp_path / "env")
    assert values == {"MAX_DURATION": "1h", "POD_STATUSES": "A, B", "SCHEDULE": "*/5 * * * *"}
    assert [":6: TZ" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("NAMESPCE=ci", "did you mean NAMESPACE"),
        ("namespace=ci", "did you mean NAMESPACE"),
        ("MAX_DURATION=2h", "set twice"),
        ("NAMESPACE: ci", "write NAME=value"),
        ('NAMESPACE="ci', "close any quote"),
    ],
)
def test_a_slip_in_an_env_file_never_widens_the_policy(tmp_path, line, says):
    (tmp_path / "env").write_text(f"MAX_DURATION=1h\n\n{line}\n")
    with pytest.raises(BadInput, match=f"env:3: .*{says}"):
        read_env_file(tmp_path / "env")
