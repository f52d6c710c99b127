"""A channel's document, and the text of its messages."""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import document_from
from podsteward.model.channels import MESSAGE_BYTES, Digest, chat_text
from podsteward.model.errors import BadInput
from tests.support.pods import NOW


def digest(*pods, policy="old", total=None, **fields):
    fields = {"channel": "red", "news": "removed"} | fields
    return Digest(cycle="c", policy=policy, time=NOW, total=total or len(pods), pods=pods, **fields)


def test_a_message_lists_each_policy_s_pods():
    digests = [
        digest("a/b: it is old", news="notice", detail="Soon."),
        digest("a/c: it failed", total=3, channel="rde"),
    ]
    assert chat_text("red", digests).splitlines() == [
        "The policy old gives notice to 1 pod. Soon.",
        *("```", "a/b: it is old", "```"),
        "The policy old removed 3 pods.",
        "Their namespace names the channel `rde`, which does not exist.",
        *("```", "a/c: it failed", "and 2 more", "```"),
    ]


def test_a_backlog_keeps_every_pod_and_puts_notices_first():
    notices = [digest(f"a/p{n}: idle", news="notice", detail=f"From 12:{n:02} on.") for n in range(45)]
    lines = chat_text("red", [digest("a/gone: idle"), *notices]).splitlines()
    assert lines[0] == "The policy old gives notice to 45 pods. From 12:00 on."
    assert sum(line.startswith("a/") for line in lines) == 46


PIECES = ["<!channel>", "<@U1>", "@here", "<https://a.example|b>", "[b](http://a)", "www.example.com", "mailto:a"]
PIECES += ["10.0.0.1", "//a", "```", "`", "\n", "\r", "&lt;", " ", "a", ".", ":", "/"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
@example("".join(PIECES))
def test_a_pod_s_text_cannot_become_a_mention_or_a_link_or_leave_its_block(written):
    _, opening, line, closing = chat_text("red", [digest(written)]).split("\n")
    assert opening == closing == "```"
    assert not re.search(r"[<>`]|@\w|//|[.:][a-z]|\d+\.\d+\.\d+\.\d+", line)


@pytest.mark.parametrize(("policies", "all_named"), [(1, True), (40, True), (400, False)])
def test_a_long_message_loses_pods_before_it_loses_policies(policies, all_named):
    text = chat_text("red", [digest(*["a/b: " + "<" * 300] * 20, policy=f"p{n}") for n in range(policies)])
    assert len(text.encode()) <= MESSAGE_BYTES + 100
    assert (text.count("The policy") == policies) == all_named
    assert text.count("```") % 2 == 0


URL = "https://hooks.example.com/hunter2"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"webhook": given}, "a URL is a secret")
            for given in (URL, {"url": URL}, {"parameter": [URL]}, {URL: None}, [URL])
        ),
        ({"topic": URL}, "a URL is a secret"),
        ({"webhook": {"parameter": "/other/a"}}, "such as /podsteward/team-a"),
        ({"webhook": {"secret": "database"}}, "such as podsteward/team-a"),
        ({"webhook": {"parameter": "/podsteward/a", "secret": "podsteward/a"}}, "either parameter or secret"),
        ({"topic": "arn:aws:sns:us-east-1:123456789012:a.fifo"}, "standard SNS topic"),
        ({}, "either webhook or topic"),
    ],
)
def test_a_wrong_channel_is_refused_without_repeating_a_url(settings, message):
    with pytest.raises(BadInput, match=message) as refusal:
        load_document(document_from({"kind": "Channel", "name": "a", **settings}, "c.yaml"))
    assert "hunter2" not in str(refusal.value)
