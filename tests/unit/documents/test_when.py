"""What is refused when a policy with `rules.when` is loaded, and where the message points."""

import json
import subprocess
import sys

import pytest

from podsteward.model.errors import BadInput
from podsteward.stack import files
from tests.support import api_fields
from tests.support.cli import podsteward
from tests.support.pods import policy

HEAD = "kind: ReaperPolicy\nname: a\nrules:\n"
TENFOLD = ".replace('a', 'aaaaaaaaaa')"


def validate(tmp_path, rules):
    (file := tmp_path / "p.yaml").write_text(HEAD + rules)
    ran = podsteward("validate", "-f", file)
    return ran.status, ran.err.replace(f"error: {file}", "")


@pytest.mark.parametrize(
    ("expression", "at", "message"),
    [
        ("object.metadata.name == = 'a'", "= 'a'", "syntax error"),
        ("object.metadata.name", "object", "its result has the type string"),
        ("object.spec.containers", "object", "its result has the type list"),
        ("object.?spec.?priority.orValue(false)", "object", "its result has the type int"),
        ("size(object.spec.containers)", "size", "its result has the type int"),
        ("object.spec.?hostNetwork", "object", "must give a bool"),
        ("objekt.spec.hostNetwork", "objekt", "there is no variable objekt; did you mean object?"),
        ("object.spec.nodename == 'a'", "nodename", "object.spec has no field nodename; did you mean nodeName?"),
        ("!has(object.stauts)", "stauts", "did you mean status?"),
        ("object.?spec.?hostNetwrk.orValue(false)", "hostNetwrk", "did you mean hostNetwork?"),
        ("object.spec.containers.filter(c, true).exists(c, c.imgae == '')", "imgae", "did you mean image?"),
        ("object.spec.containers.sortBy(c, c.name).slice(0, 1).all(c, !has(c.imgae))", "imgae", "did you mean image?"),
        ("!has(object.spec.containers.distinct().reverse()[0].imgae)", "imgae", "did you mean image?"),
        ("object.spec.containers.image == 'a'", "image", "object.spec.containers is a list"),
        ("object.metadata.name.first == 'a'", "first", "has the type string, and so no field first"),
        ("has(node.spec.unscheduleable)", "unscheduleable", "did you mean unschedulable?"),
        ("has(namespaceObject.metadata.lables)", "lables", "did you mean labels?"),
        ("has(owner.metadata.team)", "team", "owner.metadata has no field team"),
        ("has(owner.status.condtions)", "condtions", "did you mean conditions?"),
        ("configMaps.exists(one, has(one.data))", "data", "use one of: changedAt, name"),
        ("now - now > duration('3d')", "'3d'", "write 72h"),
        ("now > timestamp('2027-01-31')", "'2027", "write it like 2027-01-31T18:00:00Z"),
        ("object.metadata.name.matches('a(')", "'a('", "invalid regular expression"),
        ("object.metadata.name.find('(?=a)') == ''", "'(?=a)'", "invalid regular expression"),
        ("quantity('1GB').isInteger()", "'1GB'", "is not a quantity"),
        ("cidr('10.0.0.0').containsIP('10.0.0.1')", "'10.0.0.0'", "a CIDR is written like"),
        ("now.getHours('Berlin') == 1", "'Berlin'", "does not suit getHours()"),
        ("quantity('1') > quantity('2')", "> q", "> does not take the types (Quantity, Quantity)"),
        ("object.metadata.name.startswith('a')", "('a')", "there is no function startswith"),
        (f"'a'{TENFOLD * 7} == ''", "('a', 'aaaaaaaaaa') ==", "over 1000 times as long"),
        ("size(lists.range(int(object.metadata.name))) > 0", "(int(", "lists.range needs a number up to"),
        ("true" + " && true" * 600, "true", "is longer than 4096 characters"),
        ("(" * 40 + "true" + ")" * 40, "(", "nested more than 32 levels"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_column(tmp_path, expression, at, message):
    status, error = validate(tmp_path, f"  when: >-\n    {expression}\n")
    assert status == 2
    assert error.startswith(f":5:{5 + expression.index(at)}: rules.when: ")
    assert message in error


def test_doubling_through_loops_is_refused():
    with pytest.raises(BadInput, match="times as long"):
        policy(rules={"when": "[object.metadata.name]" + ".map(s, s + s)" * 12 + " == []"})


@pytest.mark.parametrize(
    "written",
    [
        "  when: object.kind == 'é' && has(object.spce)\n",
        "  when: 'object.kind == ''é'' && has(object.spce)'\n",
        '  when: "object.kind == \\"é\\"\\n && has(object.spce)"\n',
        "  when: object.kind == 'a'\n    && has(object.spce)\n",
        "  when: | # object\n      object.kind == 'a'\n\n        && has(object.spce)\n",
        "  when:\n    - 'true'\n    - message: m\n      expression: >\n        true &&\n        has(object.spce)\n",
        '  {"when": [{"expression": "has(object.spce)"}]}\n',
    ],
)
def test_the_place_is_the_file_s_however_the_expression_is_written(tmp_path, written):
    lines = (HEAD + written).splitlines()
    assert validate(tmp_path, written)[1].startswith(f":{len(lines)}:{lines[-1].index('spce') + 1}: rules.when")


def test_a_document_without_a_file_gives_the_place_in_the_expression():
    with pytest.raises(BadInput, match=r"rules\.when: at line 2, column 12: object has no field spce"):
        policy(rules={"when": "true &&\nhas(object.spce)"})


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("  when: ! has(object.spec.nodeName)\n", "put the value in quotes"),
        ("  when: !has(object.spec.nodeName)\n", "put the value in quotes"),
        ("  when: ' '\n", "rules.when: is empty"),
        ("  when: []\n", "has 0 expressions"),
        (f"  when: {['true'] * 17}\n", "has 17 expressions"),
        ("  when: [{expresion: 'true'}]\n", "did you mean expression?"),
    ],
)
def test_a_slip_in_the_yaml_never_changes_the_meaning(tmp_path, written, message):
    status, error = validate(tmp_path, written)
    assert (status, message in error) == (2, True), error


@pytest.mark.parametrize(
    "expression",
    [
        "object.spec['fieldOfNextYear'].depth > 1",
        "owner.status.phase == 'Failed' && owner.spec.entrypoint == 'a'",
        "object.metadata.labels.anything == 'a' && has(node.status.capacity.memory)",
        "(object.spec.containers + object.spec.ephemeralContainers).exists(c, has(c.targetContainerName))",
        "object.spec.hostNetwork",
    ],
)
def test_what_may_be_right_is_allowed(expression):
    assert policy(rules={"when": expression}).projection


def test_the_table_of_fields_is_that_of_the_pinned_kubernetes_package():
    assert json.loads(api_fields.TABLE.read_text()) == api_fields.table(), "run python -m tests.support.api_fields"


@pytest.mark.parametrize(("rules", "loaded"), [({"maxDuration": "1h"}, False), ({"when": "true"}, True)])
def test_only_a_policy_with_an_expression_loads_cel(rules, loaded):
    code = f"""
import runpy, sys
for function in ("reaper", "remove_executor"):
    runpy.run_path(f"{files.ROOT}/functions/{{function}}/handler.py")
from tests.support.pods import plan, pod, policy
plan(policy(rules={rules}), pod())
print([name for name in sys.modules if "cel_expr" in name or ".expressions" in name] != [])
"""
    ran = subprocess.run([sys.executable, "-c", code], cwd=files.ROOT, capture_output=True, text=True)
    assert ran.stdout == f"{loaded}\n", ran.stderr
