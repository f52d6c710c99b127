"""The README and the docs, against the product."""

import re
import shlex
from types import SimpleNamespace

import pytest

from podsteward import __version__
from podsteward.cli.main import COMMANDS, load_command
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import parse_documents
from podsteward.documents.pod_reaper.policy import KNOWN_VARIABLES
from podsteward.rules.reaper.conditions.registry import RULES
from podsteward.rules.reaper.protections import PROTECTIONS
from podsteward.stack.template import load_template
from tests.support.cli import podsteward
from tests.support.pods import ROOT

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SESSIONS = re.findall(r"```console\n\$ podsteward (.*?)(?<!\\)\n(.*?)```", README, re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("number", range(len(SESSIONS)))
def test_the_readme_shows_real_output(number, monkeypatch):
    command, shown = SESSIONS[number]
    monkeypatch.chdir(ROOT)
    ran = podsteward(*shlex.split(command.replace("\\\n", "")))
    assert (ran.status, ran.out) == (0, shown)


def test_the_readme_s_rbac_command_prints_the_shipped_roles():
    assert "podsteward rbac |" in README
    assert "name: podsteward:reaper" in podsteward("rbac").out


@each_page
def test_commands_and_flags_exist(page):
    root = SimpleNamespace(commands={name: load_command(name) for name in COMMANDS})
    for line in re.findall(r"(?:`|^ *|\$ |\| )podsteward ([^`|\n#>]+)", page.read_text(), re.MULTILINE):
        command, words = root, line.split()
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        if command is not root:
            known = {"--help", *(flag for option in command.params for flag in option.opts + option.secondary_opts)}
            assert {word for word in words if re.fullmatch(r"--?[a-z][-a-z]*", word)} <= known, line


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings], anchor


@pytest.mark.parametrize(
    "name",
    [
        "policies.md",
        "guards.md",
        "expressions.md",
        "moves.md",
        "notices.md",
        "testing.md",
        "../README.md",
        "how-to/notify.md",
        "how-to/prometheus.md",
    ],
)
def test_policy_snippets_load(name):
    least = {"kind": "ReaperPolicy", "name": "a", "rules": {"maxDuration": "1h"}}
    for snippet in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL):
        (raw,) = parse_documents(snippet, name)
        raw.data.update({} if "kind" in raw.data else least | raw.data)
        assert load_document(raw).kind.name == raw.data["kind"]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("configuration.md", KNOWN_VARIABLES),
        ("policies.md", [*(rule.key for rule in RULES), *(check.code for check in PROTECTIONS)]),
        ("commands.md", COMMANDS),
    ],
)
def test_nothing_is_left_undocumented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}" not in text] == []


def test_the_how_to_s_rule_passes_its_test(tmp_path):
    snippets = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "how-to" / "expression.md").read_text(), re.DOTALL)
    for name, snippet in zip(("idle.yaml", "idle.test.yaml"), snippets, strict=True):
        (tmp_path / name).write_text(snippet)
    assert "2 passed, 0 failed" in podsteward("test", tmp_path).out


def test_the_template_has_the_package_s_version():
    assert load_template()["Outputs"]["Version"]["Value"] == __version__
