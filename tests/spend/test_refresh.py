"""Newer prices are fetched in the background, and a bad fetch changes nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from loopguard.spend.refresh import PriceRefresh
from loopguard.units import NANO
from tests.spend.samples import catalog


def price_list(input_price):
    prices = {"input_mtok": input_price, "output_mtok": 9}
    model = {"id": "gpt-4.1", "match": {"equals": "gpt-4.1"}, "prices": prices}
    provider = {"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}
    return json.dumps([provider]).encode()


class ListServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.released.wait(30)
        status, body = self.server.reply
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), ListServer) as server:
        server.released = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/prices"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def refresh():
    yield (refresh := PriceRefresh())
    refresh.configure(False)
    for thread in threading.enumerate():  # or the next test would find this one's outcome
        if thread.name == "genai_prices:update":
            thread.join()


def input_price(prices, model="gpt-4.1"):
    return prices.price("openai", model, "", 0).base.input / NANO


def test_calls_are_priced_during_a_fetch_and_by_the_new_list_after_it(server, refresh):
    server.reply, prices = (200, price_list(7)), catalog()
    refresh.configure(server.url)
    assert input_price(prices) == 2
    server.released.set()
    assert refresh.wait(30)
    assert input_price(prices) == 7
    assert input_price(prices, "gpt-4o") == 2.5  # the new list lacks it
    assert input_price(prices, "claude-opus-9") == 5  # and this whole family
    refresh.configure(False)
    assert input_price(prices) == 2


@pytest.mark.parametrize(
    "reply", [(500, b""), (200, b"<html>"), (200, b"[]"), (200, price_list(-1))], ids=range(4)
)
def test_a_failed_or_unusable_fetch_leaves_the_prices_as_they_were(server, refresh, reply):
    server.reply = reply
    server.released.set()
    refresh.configure(server.url)
    with pytest.raises(Exception, match=r"500|Expecting value|no models|negative"):
        refresh.wait(30)
    assert input_price(catalog()) == 2
