"""`plan -o html` in a real browser."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from podsteward.model.durations import show_time
from tests.support.cli import podsteward
from tests.support.pods import NOW, pod

HOSTILE = "</li></script><img src=x onerror=alert(1)><script>alert(2)</script> $style \N{SNOWMAN}"
CLUSTER = [
    pod("old", "shop"),
    pod("bare", "shop", owner=None),
    pod("build", "ci"),
    pod("sly", "ci", annotations={"pod-reaper/max-duration": HOSTILE}),
    pod("odd", '"><b>', owner="DaemonSet/<i>agent"),
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def page(browser, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps({"items": CLUSTER}))
    (tmp_path / "env").write_text("MAX_DURATION=1h\nPROTECTIONS=no-owner,daemonset\n")
    saved = ["--snapshot", tmp_path / "cluster.json", "--now", show_time(NOW)]
    (tmp_path / "plan.html").write_text(
        podsteward("plan", "--env-file", tmp_path / "env", *saved, "--all", "-o", "html").out
    )
    page, surprises = browser.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or surprises.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda happening: surprises.append(happening))
    page.goto((tmp_path / "plan.html").as_uri())
    yield page
    page.close()
    assert not surprises


def test_hostile_text_stays_text(page):
    expect(page.locator("#pods")).to_contain_text(HOSTILE)
    expect(page.locator("#pods")).to_contain_text("DaemonSet <i>agent")
    expect(page.locator("img, i, #pods b, .counts b")).to_have_count(0)
    expect(page.locator("script")).to_have_count(1)


def test_totals(page):
    expect(page.locator("#totals li")).to_have_text(["2 remove", "0 held", "2 protected", "1 spared"])
    expect(page.locator("#by-namespace tr", has_text="shop").locator("td")).to_have_text(["1", "", "1", ""])
    expect(page.locator("#by-reason tr", has_text="max-duration").locator("td")).to_have_text(["2", "", "2", "1"])


def test_filters(page):
    shown = page.locator("#pods tbody tr:visible td:nth-child(2)")
    page.get_by_role("button", name="shop").click()
    expect(shown).to_have_text(["shop/old", "shop/bare"])
    page.get_by_label("Verdict").select_option("protected")
    expect(shown).to_have_text(["shop/bare"])
    page.get_by_role("button", name="Clear").click()
    expect(shown).to_have_count(5)
    page.get_by_label("Filter").fill("REMOVE ci/")
    expect(shown).to_have_text(["ci/build"])
    expect(page.locator("output")).to_have_text("1 of 5 shown")
