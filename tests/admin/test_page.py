"""The live page in a real browser."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.policy.approvals.desk import REMOVE, RULES, bash, held
from tests.support import (
    ADMIN_TOKEN,
    CHAT,
    Agent,
    Call,
    Reply,
    busy,
    eventually,
    forking,
    fresh_result,
    stuck,
)
from tests.support.proxy import scratch_env

from .browser import press, visit

MARKUP = "<img src=x onerror=document.title='run'><b>bold</b>"
# Notes what a second click would hit, at the moment when the first has taken its card away.
WATCH_THE_POINTER = """() => document.addEventListener("click", ({ target, x, y }) => {
  new MutationObserver(() => {
    if (!target.isConnected) window.underThePointer ??= document.elementFromPoint(x, y).tagName;
  }).observe(document.body, { childList: true, subtree: true });
}, { once: true })"""


@pytest.fixture
def proxy(shared_proxy, provider):
    return shared_proxy(config=RULES)


def test_a_newcomer_watches_a_loop_appear_steers_it_and_stops_it(page, launch, provider):
    proxy = launch("--daily-usd", "1")
    page.goto(re.search(r"http\S+#token=\S+", proxy.output)[0])
    expect(page.get_by_text(f"export OPENAI_BASE_URL={proxy.url}/v1")).to_be_visible()
    assert ADMIN_TOKEN not in proxy.output + page.evaluate("JSON.stringify(localStorage)")
    assert "token" not in page.url

    provider.always(stuck)
    agent = Agent(proxy, CHAT, session="night.shift")
    agent.run(until="note")
    card = page.get_by_role("article", name="night.shift is going in circles")
    expect(card).to_contain_text("grep -rn needle .")
    expect(page.get_by_role("row", name="night.shift")).to_contain_text("Looping")
    expect(page.get_by_role("region", name="Budgets")).to_contain_text("of $1.00")
    expect(page).to_have_title("(1) LoopGuard")

    press(card, "Steer")
    page.keyboard.type("Look in vendor.")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="All is well")).to_be_visible()
    assert agent.step().reason == "operator"
    assert provider.last.notes[-1].endswith("Look in vendor.")

    page.get_by_role("link", name="night.shift").click()
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline.locator(".repeat .round")).to_have_text("×4bash(grep -rn needle .)")  # noqa: RUF001
    expect(timeline).to_contain_text("gave the same result 3 times")
    expect(timeline).to_contain_text("Look in vendor.")
    press(page, "Stop")
    expect(page.get_by_text("Stopped: by a person")).to_be_visible()
    assert agent.step().status == 402

    proxy.kill()
    expect(page.get_by_role("alert")).to_contain_text("LoopGuard does not answer")


def test_calls_are_approved_and_denied(page, proxy, provider, later):
    provider.script(*(Reply(calls=[bash(f"git push origin {name}")]) for name in "abcd"))
    agent = Agent(proxy, CHAT, stream=True)
    visit(page, proxy)
    card = page.get_by_role("article", name=f"Approval for {agent.session}")

    step = later(agent.step)
    expect(card).to_contain_text("git push origin a")
    press(card, "Approve")
    assert step.result().calls

    step = later(agent.step)
    expect(card).to_contain_text("git push origin b")
    press(card, "Approve next…")
    page.get_by_label("How many more").fill("1")
    page.keyboard.press("Enter")
    assert step.result().calls and agent.step().calls

    step = later(agent.step)
    expect(card).to_contain_text("git push origin d")
    press(card, "Deny")
    page.keyboard.type("Not on a Friday.")
    page.keyboard.press("Enter")
    assert step.result().text.endswith("Reason: Not on a Friday.")
    expect(card).to_have_count(0)


def test_a_card_that_has_just_moved_under_the_pointer_takes_no_click(page, launch, provider):
    proxy = launch()
    for name in ("one", "two"):
        Agent(proxy, CHAT, session=name).ask()
        proxy.admin("POST", f"/api/sessions/{name}/pause").raise_for_status()
    visit(page, proxy)
    cards = page.get_by_role("article").filter(has_text="is paused")
    expect(cards).to_have_count(2)
    page.evaluate(WATCH_THE_POINTER)
    press(cards.first, "Resume")
    expect(cards).to_have_count(1)
    assert page.evaluate("window.underThePointer") not in (None, "BUTTON")
    press(cards, "Resume")
    expect(cards).to_have_count(0)


def test_what_follows_a_steer_is_not_folded_into_what_came_before(page, proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    agent.run(turns=4)
    proxy.admin("POST", f"/api/sessions/{agent.session}/steer", json={"text": "Look in lib."})
    agent.run(turns=4)
    visit(page, proxy, f"sessions/{agent.session}")
    expect(page.locator(".repeat")).to_have_count(2)


def test_an_agents_text_stays_text_and_fits_a_phone(page, proxy, provider, later):
    long = Call("bash", {"command": f"git push {MARKUP}\u202e{'x' * 500}", "id": 2**63 + 1})
    provider.script(Reply(calls=[Call(MARKUP, {"a": MARKUP})]), Reply(calls=[long, REMOVE]))
    agent = Agent(proxy, CHAT, model=MARKUP)
    agent.step()
    step = later(agent.step)
    held(proxy, agent.session)
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, proxy)
    for view, shown in (
        ("sessions", MARKUP),
        ("", f"{MARKUP}\\u{{202e}}{'x' * 500}"),
        (f"sessions/{agent.session}", str(2**63 + 1)),
    ):
        page.goto(f"{proxy.admin_url}/#/{view}")
        expect(page.locator("main")).to_contain_text(shown)
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.get_by_role("region", name="Timeline")).to_be_visible()
    press(page, "Stop")
    assert not step.result().calls


def test_the_keyboard_alone_signs_in_finds_a_session_and_raises_its_cap(page, launch, provider):
    proxy = launch()  # on a shared one, other tests' sessions would add to the presses of Tab
    Agent(proxy, CHAT).ask()
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    agent.step(fresh_result)

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        raise AssertionError(f"the keyboard never reached {control}")

    def enter(text):
        page.keyboard.press("Control+a")
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    page.goto(proxy.admin_url)
    expect(page.get_by_label("Admin token")).to_be_focused()
    enter("a guess")
    expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
    enter(ADMIN_TOKEN)
    tab_to(page.get_by_role("link", name="Sessions", exact=True))
    expect(page.get_by_role("heading", name="Sessions")).to_be_focused()
    page.keyboard.press("/")
    enter(agent.session[-10:].upper())
    expect(page.locator("tbody tr")).to_have_count(1)
    tab_to(page.get_by_role("link", name=agent.session))
    tab_to(page.get_by_role("button", name="Raise cap"))
    enter("lots")
    expect(page.get_by_role("alert")).to_contain_text("lots")
    enter("$7.50")
    expect(page.get_by_role("region", name="Figures")).to_contain_text("of $7.50")
    expect(page.get_by_role("button", name="Raise cap")).to_be_focused()  # through every redraw


def test_a_round_of_steps_is_folded_and_a_paused_loop_is_let_go(page, proxy, provider, later):
    provider.always(lambda r: Reply(calls=[bash(("make", "cat Makefile")[len(r.items) // 2 % 2])]))
    agent = Agent(proxy, CHAT)
    run = later(lambda: agent.run(fresh_result))
    visit(page, proxy, f"sessions/{agent.session}")
    expect(page.get_by_text("Paused: loop")).to_be_visible()
    expect(page.locator(".repeat")).to_have_count(1)
    expect(page.locator(".repeat .round .step")).to_have_count(2)
    provider.always(Reply("Done."))
    press(page, "No loop, go on")
    assert run.result()[-1].text == "Done."


def test_the_demo_fills_the_page_and_ends_quietly(page, tmp_path):
    command, out, err = ["-m", "loopguard", "demo", "--watch"], tmp_path / "out", tmp_path / "err"
    with out.open("a") as stdout, err.open("a") as stderr:
        env = scratch_env(tmp_path)
        demo = forking.start(command, cwd=tmp_path, env=env, stdout=stdout, stderr=stderr)
    try:
        page.goto(eventually(lambda: re.search(r"http\S+#token=\S+", out.read_text()))[0])
        expect(page.locator("tbody tr")).to_have_count(4)
        expect(page.get_by_role("article")).to_contain_text(["git push --force"])
        demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), err.read_text()) == (0, "")
    finally:
        demo.kill()
