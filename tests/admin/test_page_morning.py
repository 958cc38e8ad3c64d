"""The page on a ledger of past work: finding sessions, spend, runs, and old timelines."""

import csv
import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from . import last_night
from .browser import press, visit

# Figures whose text is on more than one line.
BROKEN_AMOUNTS = """() => [...document.querySelectorAll("main *")].flatMap((element) =>
  [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).flatMap((node) =>
    [...node.data.matchAll(/\\$[\\d,.]+/g)].filter((found) => {
      const range = new Range();
      range.setStart(node, found.index);
      range.setEnd(node, found.index + found[0].length);
      return new Set([...range.getClientRects()].map((box) => box.top)).size > 1;
    }).map((found) => found[0])))"""
# The page's colour, and each text whose contrast with what is behind it is under WCAG's 4.5.
COLOURS = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(...layers) {
    for (canvas.fillStyle of layers) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => (v / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  const behind = (element) =>
    element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
  const faint = [...document.querySelectorAll("body *")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (!element.checkVisibility() || !(hasText || element.matches("input"))) return false;
    const both = [luminance(...behind(element)), luminance(getComputedStyle(element).color)];
    return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05) < 4.5;
  });
  const dark = luminance(...behind(document.body)) < 0.5;
  return [dark ? "dark" : "light", faint.map((element) => element.outerHTML)];
}"""


def listed(page):
    return page.locator("tbody .session-id")


def test_filters_and_order_live_in_the_address(page, morning):
    visit(page, morning, "sessions")
    press(page, "Spend")
    expect(listed(page).first).to_have_text("codex in atlas")
    page.get_by_label("Team", exact=True).select_option("red")
    expect(listed(page)).to_have_text(["long", "one-second"])
    page.get_by_label("Model").select_option("small")
    page.reload()
    expect(listed(page)).to_have_text(["one-second"])
    expect(page.get_by_label("Model")).to_have_value("small")
    listed(page).click()
    expect(page.get_by_role("heading", name="one-second")).to_be_visible()
    page.go_back()
    page.go_back()
    expect(listed(page)).to_have_text(["long", "one-second"])
    expect(page.get_by_label("Model")).to_have_value("")

    press(page, "Clear filters")
    page.get_by_label("Client").select_option("codex")
    expect(listed(page)).to_have_count(4)
    page.get_by_label("Had a stop").check()
    expect(listed(page)).to_have_text(["codex in atlas"])
    press(page, "Clear filters")
    day = datetime.fromtimestamp(last_night.LONG_AGO, UTC)
    page.get_by_label("Day").fill(f"{day:%Y-%m-%d}")
    expect(listed(page)).to_have_text(["pruned"])
    expect(page.locator("tbody time")).to_contain_text(f"{day:%b} {day.day}")


def test_paging_by_spend_lists_every_session_once_and_survives_a_reload(page, morning):
    visit(page, morning, "sessions?sort=usd")
    expect(listed(page)).to_have_count(50)
    first = listed(page).all_inner_texts()
    press(page, "Cheaper")
    page.reload()
    expect(listed(page)).to_have_count(last_night.PAUSED + 7 - 50)
    assert not set(first) & set(listed(page).all_inner_texts())


def test_a_short_session_keeps_its_length_and_shows_exact_figures_on_demand(page, morning):
    visit(page, morning, "sessions/one-second")
    figures = page.get_by_role("region", name="Figures")
    expect(figures).to_contain_text("1 s of 4 h")
    expect(figures).to_contain_text("$0.01 of $5.00")
    press(page, "Exact figures")
    expect(figures).to_contain_text("$0.012345678 of $5.00")
    expect(figures).to_contain_text("13,023")


def test_the_count_of_what_needs_a_person_includes_what_is_not_listed(page, morning):
    visit(page, morning)
    total = last_night.PAUSED + 3  # and the runs
    expect(page.get_by_role("heading", name=f"{total} things need you")).to_be_visible()
    expect(page).to_have_title(f"({total}) LoopGuard")
    press(page, f"Show {total - 5} more")
    expect(page.get_by_role("article")).to_have_count(total)
    press(page.get_by_role("article", name="run-dead"), "Dismiss")
    expect(page.get_by_role("heading", name=f"{total - 1} things need you")).to_be_visible()


def test_an_early_thread_has_its_calls_and_a_pruned_session_says_why_it_has_none(page, morning):
    visit(page, morning, "sessions/long")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline.locator("li")).to_have_count(200)
    page.get_by_role("button", name="Thread 1").click()
    expect(timeline.locator("li")).to_have_count(3)
    page.goto(f"{morning.admin_url}/#/sessions/pruned")
    expect(timeline).to_contain_text("2 earlier calls were pruned: they are kept for 30 d")


@pytest.mark.parametrize("by", ["team", "key", "model", "day"])
def test_the_spend_view_equals_the_report(page, morning, by):
    rows = json.loads(morning.cli("report", "--by", by, "--json", "--timezone", "utc").stdout)
    visit(page, morning, "spend")
    press(page.get_by_role("group", name="Group by"), by.capitalize())
    table = page.get_by_role("group", name="Spend", exact=True)
    expect(table.locator("tbody .label")).to_have_text([row[by] or "(none)" for row in rows])
    spent = [f"${row['usd']:,.2f}" for row in rows]
    expect(table.locator("tbody td:nth-child(2)")).to_have_text(spent)


def test_the_csv_is_the_commands_own(page, morning):
    visit(page, morning, "spend?by=team,month")
    with page.expect_download() as download:
        press(page, "Download CSV")
    saved = download.value.path().read_text()
    assert saved == morning.cli("report", "--by", "team,month", "--csv", "--timezone", "utc").stdout
    assert next(csv.DictReader(saved.splitlines()))["team"] == "'=red"


def test_the_runs_view_has_each_outcome_with_its_attempts_and_gates(page, morning):
    visit(page, morning, "runs")
    expect(listed(page)).to_have_count(3)
    for name, texts in {
        "run-rigged": ("Done · 1 gate file changed", "2 attempts", "pytest -q check, passed"),
        "run-failed": ("Failed: gate", "3 attempts", "pytest -q check, failed"),
        "run-dead": ("Run died", "1 attempt", "goal 1 goal, not tried"),
    }.items():
        for text in texts:
            expect(page.get_by_role("row", name=name)).to_contain_text(text)
    page.get_by_role("link", name="run-rigged").click()
    expect(page.get_by_role("region", name="Run", exact=True)).to_contain_text("tests/test_a.py")


def test_no_amount_breaks_and_nothing_overflows_at_320_pixels(page, morning):
    page.set_viewport_size({"width": 320, "height": 640})
    visit(page, morning)
    for view in ("", "sessions?sort=usd", "sessions/dear", "spend?by=team,day"):
        page.goto(f"{morning.admin_url}/#/{view}")
        expect(page.locator("main")).to_contain_text("$12,3")
        assert page.evaluate(BROKEN_AMOUNTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_every_view_is_legible_in_the_systems_theme_and_in_the_chosen_one(page, morning):
    def check(shown):
        expect(page.locator("body")).to_contain_text(shown)
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            assert page.evaluate(COLOURS) == [theme, []]

    key = {"team": "red", "name": "Ann", "max_usd": 0, "rpm": 5}
    key = morning.admin("POST", "/api/keys", json=key).json()
    visit(page, morning)
    for view, shown in {
        "": "Burn rate",
        "sessions?sort=usd": "codex in atlas",
        "sessions/run-rigged": "tests/test_a.py",
        "spend": "Total",
        "team?show=audit": "key.create",
        "team": "Used up",
    }.items():
        page.goto(f"{morning.admin_url}/#/{view}")
        check(shown)
    press(page, "Add a person")
    check("Only the team is required")
    morning.admin("DELETE", f"/api/keys/{key['id']}").raise_for_status()

    press(page, "Cancel")
    press(page, "Switch between light and dark")
    page.reload()
    assert page.evaluate(COLOURS)[0] == "light"
