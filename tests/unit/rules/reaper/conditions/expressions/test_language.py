"""What expressions can say, and that keeping only the fields that they name changes no result."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from podsteward.rules.reaper.conditions.expressions.language import compile_expression
from tests.support.expressions import POD, TRUE, TRUE_IN_LATER_VERSIONS
from tests.support.pods import NOW, decision, text, unguarded


def cut(expression, whole):
    return json.loads(expression.analysis.projection.under("object").cut(json.dumps(whole).encode()))


def verdict(expression):
    found = decision(unguarded(rules={"when": expression}, protections={"noOwner": False, "localStorage": False}), POD)
    return found.verdict, found.unreadable


@pytest.mark.parametrize("expression", TRUE + TRUE_IN_LATER_VERSIONS)
def test_true_flags_and_its_opposite_spares(expression):
    assert verdict(expression) == ("remove", [])
    assert verdict(f"!({expression})") == ("spared", [])


@pytest.mark.parametrize(
    ("expression", "kept"),
    [
        ("object.metadata.labels.app == 'a'", {"metadata": {"labels": {"app": "web"}}}),
        ("'env' in object.metadata.labels", {"metadata": {"labels": {"env": "dev"}}}),
        ("has(object.spec.volumes)", {"spec": {"volumes": [{}, {}]}}),
        ("size(object.spec.containers[0].env) > 0", {"spec": {"containers": [{"env": [{}, {}]}, {}]}}),
        (
            "object.spec.containers.filter(c, has(c.ports)).exists(c, c.name == 'a')",
            {"spec": {"containers": [{"name": "main", "ports": [{}, {}]}, {"name": "proxy"}]}},
        ),
        (
            "object.metadata.annotations.exists(key, key.size() > 9) || object.metadata.annotations.address == ''",
            {"metadata": {"annotations": {"seen": None, "link": None, "address": "10.1.2.3", "empty": None}}},
        ),
        (
            "object.spec.containers.sortBy(c, c.name).reverse().slice(0, 1).all(c, has(c.ports))",
            {"spec": {"containers": [{"name": "main", "ports": [{}, {}]}, {"name": "proxy"}]}},
        ),
        ("object.spec.volumes[0] == {}", {"spec": {"volumes": POD["spec"]["volumes"]}}),
    ],
)
def test_only_what_is_named_is_kept(expression, kept):
    assert cut(compile_expression(expression), POD) == kept


KEYS = st.sampled_from(["a", "b", "annotations"])
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, min_size=1),
    max_leaves=25,
)
FORMS = [
    *("A.K", "A['K']", "A[0]", "A[B]", "A.?K.orValue(B)", "A[?1].orValue(B)", "has(A.K)", "size(A)", "type(A)"),
    *("(A == B)", "(A == 'K')", "(A == null)", "('K' in A)", "(A in B)", "(A + B)", "[A, B]", "{'K': A}"),
    *("(has(A.K) ? A : B)", "A.map(x, x.K)", "A.filter(x, has(x.K))", "A.exists(x, x == B)", "A.reverse()"),
    *("A.distinct()", "A.slice(0, 1)", "A.sortBy(x, x.K)", "A.exists(x, A[x] == B)", "A.exists(k, x, x == B)"),
    *("A.transformList(i, x, [x, B])", "A.first().orValue(B)", "A.?K.optMap(x, x.K).orValue(B)", "A.all(k, x, x.K)"),
]


def filled(form, a, b, key):
    return "dyn({})".format(re.sub(r"\b[ABK]\b", lambda slot: {"A": a, "B": b, "K": key}[slot[0]], form))


TERMS = st.recursive(
    st.sampled_from(["object", "object.a", "object.annotations"]),
    lambda inner: st.builds(filled, st.sampled_from(FORMS), inner, inner, KEYS),
    max_leaves=4,
)


@settings(max_examples=400)
@given(TERMS, TERMS, st.fixed_dictionaries({"a": VALUES, "b": VALUES, "annotations": VALUES}))
def test_an_expression_gives_the_same_on_its_fields_as_on_the_whole_object(one, other, whole):
    # A map's keys come in no fixed order, so this leaves out what turns a map into a list.
    ordered = not any(word in one + other for word in (".map(", ".filter(", ".transformList("))
    for source in (f"{one} == {other}" if ordered else f"size({one}) == size({other})", f"{one} == true"):
        expression = compile_expression(source)
        results = [expression.evaluate({"object": value}) for value in (whole, cut(expression, whole))]
        assert len({result if isinstance(result, bool) else "error" for result in results}) == 1, (source, results)


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("object.metadata.labels.team == 'a'", 'there is no key "team"; if it may be absent, test it with has()'),
        ("object.metadata.labels.team != 'a'", 'there is no key "team"'),
        ("timestamp(object.metadata.labels.app) < now", "String to Timestamp conversion failed"),
        ("object.metadata.annotations.seen < now", "read a time with timestamp()"),
        ("quantity(object.metadata.name).isInteger()", '"web" is not a quantity'),
        ("object.spec.containers[5].name == 'a'", "Index error"),
        ("node.metadata.name == 'a'", "test for null first"),
        ("object.metadata.labels['app'].size() / 0 == 1", "divide by zero"),
        ("{'a': dyn('yes')}['a']", "the type string, not true or false"),
        ("lists.range(200).all(a, lists.range(200).all(b, a + b >= 0))", "more than 10,000 steps"),
        ("object.metadata.labels.isInteger()", "quantity"),
    ],
)
def test_anything_but_true_spares_the_pod_and_says_why(expression, why):
    found = decision(unguarded(rules={"when": expression}), POD)
    assert (found.verdict, [reason.code for reason in found.reasons]) == ("spared", ["when"])
    assert why in text(found)
    assert found.unreadable


def test_now_is_the_time_of_the_cycle():
    assert verdict(f"now == timestamp('{NOW.isoformat()}')") == ("remove", [])


def test_a_pattern_that_would_stall_a_backtracking_engine_does_not():
    expression = compile_expression("object.a.find('(a+)+b') == '' && object.a.findAll('(a*)*c') == []")
    assert expression.evaluate({"object": {"a": "a" * 100_000}}) is True
