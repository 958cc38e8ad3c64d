"""The page says what is so, and a hasty click does no harm."""

import json
import re

import pytest
from playwright.sync_api import expect

from loopguard.masking import MASK
from tests.policy.approvals.desk import REMOVE, RULES, bash, control, hang_up_while_held, held
from tests.support import CHAT, Agent, Call, Raw, Reply, Usage, busy, fresh_result, obedient, stuck
from tests.support.sockets import reserved_port

from .browser import press, visit

FOLDER = "/home/ann/work/customer-portal/packages/backend/src/main/java/com/example/billing"
# Clicks what is at the middle of an element, as a hand would, and again once the page has changed.
CLICK_TWICE = """async (button) => {
  const { x, y, width, height } = button.getBoundingClientRect();
  const click = () => document.elementFromPoint(x + width / 2, y + height / 2).click();
  click();
  await new Promise((changed) => new MutationObserver(() => {
    if (!button.isConnected && document.querySelector(window.awaited)) changed();
  }).observe(document.body, { childList: true, subtree: true }));
  await new Promise((later) => setTimeout(later, 800));
  click();
}"""


@pytest.fixture
def proxy(shared_proxy, provider):
    return shared_proxy(config=RULES)


def open_session(page, proxy, agent):
    visit(page, proxy, f"sessions/{agent.session}")
    expect(page.get_by_role("heading", name=agent.session, exact=True)).to_be_visible()


def click_twice(page, name, once_there_is):
    button = page.get_by_role("button", name=name, exact=True)
    button.hover()  # waits until it takes the pointer
    page.evaluate("selector => { window.awaited = selector }", once_there_is)
    button.evaluate(CLICK_TWICE)


def toast(page):
    return page.get_by_role("status")


def test_a_call_is_shown_whole_with_its_secret_marked(page, proxy, provider, later):
    command = "rm -rf examples/basic examples/advanced می\u200cخواهم 👩\u200d💻 a\u200db"  # noqa: RUF001
    arguments = f'{{"command": "{command}", "token": "opensesame", "command": "ls"}}'
    function = {"name": "bash", "arguments": arguments}
    message = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    body = {"choices": [{"message": message}], "usage": {"prompt_tokens": 1}}
    provider.script(Raw(json.dumps(body).encode()))
    agent = Agent(proxy, CHAT)
    later(agent.post)
    held(proxy, agent.session)
    open_session(page, proxy, agent)
    shown = command.replace("a\u200db", "a\\u{200d}b")
    expect(page.locator(".call dd")).to_have_text([shown, MASK, "ls"])
    expect(page.locator(".call mark")).to_have_text(MASK)
    printed = proxy.cli("approvals").stdout
    assert "examples/basic examples/advanced" in printed and MASK in printed
    control(proxy, agent.session, "stop")


def test_a_second_click_does_not_approve_the_next_call(page, proxy, provider, later):
    provider.script(*(Reply(calls=[bash(f"git push origin {name}")]) for name in "ab"))
    agent = Agent(proxy, CHAT)
    steps = later(lambda: agent.run(turns=2))
    first = held(proxy, agent.session)
    open_session(page, proxy, agent)
    click_twice(page, "Approve", once_there_is="article.ask")
    expect(page.get_by_role("article")).to_contain_text("git push origin b")
    assert held(proxy, agent.session)["id"] != first["id"]
    control(proxy, agent.session, "stop")
    assert [bool(answer.calls) for answer in steps.result()] == [True, False]


@pytest.mark.parametrize(("name", "state"), [("Pause", "paused"), ("Stop", "stopped")])
def test_a_double_click_does_one_thing(page, proxy, name, state):
    agent = Agent(proxy, CHAT)
    agent.ask()
    open_session(page, proxy, agent)
    click_twice(page, name, once_there_is=".notice")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert proxy.session(agent.session)["state"] == state
    control(proxy, agent.session, "stop")


def test_focus_stays_among_the_controls_after_an_action(page, proxy):
    agent = Agent(proxy, CHAT)
    agent.ask()
    open_session(page, proxy, agent)
    page.get_by_role("button", name="Pause").press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    press(page, "Resume")
    expect(page.get_by_role("button", name="Pause")).to_be_focused()


def test_passes_are_shown_and_can_be_taken_back(page, proxy, provider, later):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    step = later(agent.step)
    held(proxy, agent.session)
    open_session(page, proxy, agent)
    press(page, "Approve next…")
    page.get_by_label("How many more").fill("3")
    page.keyboard.press("Enter")
    assert step.result().calls
    expect(page.get_by_text("3 more calls pass unasked")).to_be_visible()
    press(page, "Take back")
    expect(page.get_by_text("3 more calls pass unasked")).to_have_count(0)
    assert proxy.session(agent.session)["passes"] == []


def test_a_card_says_that_its_agent_has_hung_up(page, proxy, provider):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    hang_up_while_held(agent, lambda: held(proxy, agent.session))
    open_session(page, proxy, agent)
    expect(page.get_by_role("article")).to_contain_text("Its agent has hung up.")
    press(page, "Approve")
    expect(toast(page)).to_contain_text("but its agent has hung up")


def test_after_a_restart_the_form_takes_the_new_link_and_the_card_says_so(page, launch, provider):
    proxy = launch(
        "--admin-port", str(reserved_port()), config=RULES, env={"LOOPGUARD_ADMIN_TOKEN": None}
    )
    provider.script(Reply(calls=[REMOVE]))

    def link():
        return re.findall(r"http\S+#token=\S+", proxy.output)[-1]

    old_link = link()
    page.goto(old_link)
    card = page.get_by_role("article")
    hang_up_while_held(Agent(proxy, CHAT), lambda: expect(card).to_be_visible())
    proxy.restart(kill=True)
    expect(page.get_by_role("alert")).to_contain_text("prints a new link each time it starts")
    for given, shown in ((old_link, "That link has expired"), (link(), "LoopGuard has restarted")):
        page.get_by_label("Admin token").fill(given)
        press(page, "Sign in")
        expect(page.locator("main")).to_contain_text(shown)
    press(card, "Approve")
    expect(toast(page)).to_contain_text("nothing runs now")


def test_signing_out_ends_that_browsers_token_alone(page, proxy):
    other = proxy.admin("POST", "/api/sign-in").json()["token"]
    visit(page, proxy)
    own = page.evaluate("localStorage.getItem('loopguard.token')")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    url = f"{proxy.admin_url}/api/sessions"
    replies = [proxy.http.get(url, headers={"authorization": f"Bearer {t}"}) for t in (own, other)]
    assert [reply.status_code for reply in replies] == [401, 200]


def test_a_team_server_asks_for_its_own_key_and_shows_a_budget_that_refuses(page, launch):
    budget = '[[budgets]]\nname = "tiny"\nteam = "red"\nmax_usd = 0.0001\nmax_tokens = "2m"\n'
    proxy = launch(config=budget + 'period = "total"\n')
    visit(page, proxy)
    expect(page.locator("main")).to_contain_text("loopguard keys create")
    expect(page.locator("main")).not_to_contain_text("its own API key")

    key = proxy.admin("POST", "/api/keys", json={"team": "red"}).json()["key"]
    assert Agent(proxy, CHAT, key=key, session="refused").ask().reason == "budget"
    card = page.get_by_role("article", name="The budget tiny is used up")
    for text in ("For team red", "$0.00 of $0.0001 spent · $0.00 held · $0.0001 left", "2M left"):
        expect(card).to_contain_text(text)
    expect(page.get_by_role("region", name="Budgets")).to_contain_text("It refuses calls")
    assert "budget tiny is used up" in control(proxy, "refused", "resume")["outcome"]
    press(card, "Add to it")
    page.get_by_role("textbox", name="Dollars").fill("5")
    page.keyboard.press("Enter")
    expect(card).to_have_count(0)


def test_a_recovery_ends_the_warning_and_a_stop_outlasts_other_threads(page, launch, provider):
    proxy = launch()
    visit(page, proxy)
    provider.always(obedient)
    Agent(proxy, CHAT, session="recovers").run()
    provider.always(stuck)
    Agent(proxy, CHAT, session="stopped").run()
    provider.always(busy)
    Agent(proxy, CHAT, "Another task.", session="stopped").step(fresh_result)
    expect(page.get_by_role("row", name="recovers")).to_contain_text("Running")
    expect(page.get_by_role("article")).to_contain_text(["stopped had a thread stopped"])

    def achieved():
        [row] = proxy.admin("GET", "/api/report/loops").json()
        return [row[name] for name in ("notes", "recovered", "stopped", "no_loop")]

    assert achieved() == [2, 1, 1, 0]
    press(page, "No loop, go on")
    expect(toast(page)).to_contain_text("add this to loopguard.toml")
    assert achieved() == [2, 1, 0, 1]
    page.get_by_role("link", name="Spend").click()
    panel = page.get_by_role("region", name="What notes and stops achieved")
    expect(panel).to_contain_text("After 1 of 2 notes the agent recovered")


def test_a_providers_errors_are_neither_a_loop_nor_health(page, proxy, provider):
    provider.script(
        Reply(calls=[bash("ls")]), *[Raw(b"{}", status=429)] * 4, Raw(b"{}", status=401)
    )
    agent = Agent(proxy, CHAT)
    assert [agent.step().status for _ in range(6)] == [200, 429, 429, 429, 429, 401]
    open_session(page, proxy, agent)
    expect(page.locator(".title .badge.bad")).to_have_text("Provider error 401")
    expect(page.get_by_text("The provider answered 429, 4 times in a row")).to_be_visible()
    expect(page.locator(".repeat")).to_have_count(0)


def test_toasts_say_what_happened_and_errors_name_the_label(page, proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, CHAT, headers={"x-loopguard-caps": "max_turns=2"})
    agent.run(fresh_result)
    control(proxy, agent.session, "stop")
    open_session(page, proxy, agent)
    press(page, "Resume")
    expect(toast(page)).to_contain_text("is still at its cap")
    press(page, "Steer")
    page.keyboard.type("Go on.")
    press(page, "Send")
    expect(toast(page)).to_contain_text("once it is resumed: it is stopped")
    press(page, "Raise cap")
    page.get_by_role("textbox", name="Turns").fill("lots")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Turns: 'lots' is not understood")


def test_files_in_one_deep_folder_read_as_different_rows(page, proxy, provider):
    names = ["Invoice.java", "Refund.java", "Ledger.java", "Tax.java"]
    reads = [Call("read_file", {"path": f"{FOLDER}/{name}", "limit": 200}) for name in names]
    provider.script(*(Reply(calls=[call]) for call in reads))
    agent = Agent(proxy, CHAT)
    agent.run(fresh_result)
    open_session(page, proxy, agent)
    expect(page.locator(".step")).to_contain_text(names[::-1])


def test_a_session_is_renamed_and_found_by_its_name(page, proxy):
    agent = Agent(proxy, CHAT)
    agent.ask()
    open_session(page, proxy, agent)
    press(page, "Rename")
    page.keyboard.type("Tidy <b>billing</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Tidy <b>billing</b>", exact=True)).to_be_visible()
    page.goto(f"{proxy.admin_url}/#/sessions?q=BILLING")
    expect(page.locator("tbody tr")).to_contain_text([agent.session])


def test_estimates_are_written_off_and_a_flagged_session_is_corrected(page, launch, provider):
    proxy = launch()
    provider.script(Reply("Hi.", report_usage=False), Reply("Hi.", usage=Usage(output=10**9)))
    Agent(proxy, CHAT, session="estimated").ask()
    visit(page, proxy, "spend")
    press(page, "Write off estimates…")
    page.get_by_role("dialog").get_by_label("From").fill("2h")
    page.get_by_label("Reason").fill("The provider billed none of it.")
    press(page, "Write off")
    expect(toast(page)).to_contain_text("the estimates of 1 call")
    assert proxy.session("estimated")["usd"] == 0

    Agent(proxy, CHAT, session="flagged", limit=100).ask()
    charged = proxy.session("flagged")["usd"]
    page.get_by_role("link", name="Overview").click()
    card = page.get_by_role("article", name="flagged has a usage figure that cannot be right")
    press(card, "Correct spend")
    page.get_by_label("Dollars to add").fill("-$0.001")
    page.get_by_label("Reason").fill("As on the bill.")
    press(page, "Correct")
    expect(card).to_have_count(0)
    timeline = proxy.admin("GET", "/api/sessions/flagged/timeline").json()
    assert timeline["usd"] == timeline["threads"][0]["usd"] == pytest.approx(charged - 0.001)
    assert (len(timeline["calls"]), timeline["threads"][0]["turns"]) == (1, 1)
    assert proxy.admin("GET", "/api/spend?range=7d").json()["calls"] == 2
