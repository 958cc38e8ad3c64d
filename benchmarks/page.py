"""Times the live page, empty and with 10,000 running sessions: python -m benchmarks.page"""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil

from tests.admin.browser import chromium
from tests.support import ADMIN_TOKEN, CHAT, Agent, Provider, Proxy

SESSIONS = 10_000
TRIALS = 20
# When a text first shows, by the clock that this process reads too.
WATCH = """text => { window.seen = new Promise(done => new MutationObserver((_, observer) => {
    if (document.body?.textContent.includes(text)) { observer.disconnect(); done(Date.now()) }
}).observe(document, {subtree: true, childList: true, characterData: true})) }"""


async def fill(proxy):
    body, numbers = Agent(proxy, CHAT).body(), iter(range(SESSIONS))

    async def work(http):
        for number in numbers:
            url = f"{proxy.url}/s/filler-{number}/v1/chat/completions"
            async with http.post(url, json=body) as reply:
                await reply.read()

    async with aiohttp.ClientSession(raise_for_status=True) as http:
        await asyncio.gather(*(work(http) for _ in range(32)))


def show(name, seconds):
    print(f"  {name:32} median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")


def measure(page, proxy):
    page.add_init_script(f"({WATCH})('Last active')")  # the heading of a table of sessions

    def opening(view):
        page.goto("about:blank")
        began = time.time()
        page.goto(f"{proxy.admin_url}/#/{view}")
        return page.evaluate("window.seen") / 1000 - began

    def update():
        agent = Agent(proxy, CHAT)
        page.evaluate(WATCH, agent.session)
        time.sleep(random.random())  # at any point of the page's polling
        began = time.time()
        agent.ask()
        return page.evaluate("window.seen") / 1000 - began

    show("opening the list of sessions", [opening("sessions") for _ in range(5)])
    show("opening the overview", [opening("") for _ in range(5)])
    show("from a call to its row", [update() for _ in range(TRIALS)])
    server = psutil.Process(proxy.process.pid)
    share = server.cpu_percent(interval=5)
    running = proxy.admin("GET", "/api/overview").json()["running_count"]
    print(f"  the server, with the page open   {share:.0f}% of a core, {running:,} running")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Proxy(Path(folder), provider.url, "--daily-usd", "1000") as proxy,
    ):
        Agent(proxy, CHAT).ask()
        for title in ("A few sessions", f"{SESSIONS:,} sessions, all running"):
            print(title)
            with chromium() as browser:
                page = browser.new_page()
                page.goto(f"{proxy.admin_url}/#token={ADMIN_TOKEN}")
                page.locator("tbody tr").first.wait_for()
                measure(page, proxy)
            if title == "A few sessions":
                asyncio.run(fill(proxy))


if __name__ == "__main__":
    main()
