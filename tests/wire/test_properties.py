"""Seeded properties: the fuzz harnesses in brief, and what holds for every valid exchange."""

import importlib
import json
import random

import pytest

from fuzz import HARNESSES
from fuzz.choices import Choices
from fuzz.editor import edited
from fuzz.replies import framing, metered
from fuzz.samples import EXCHANGES, USAGE
from loopguard.wire import notes
from loopguard.wire.parser import RequestParser
from tests.support import Call

LINE = "[LoopGuard] Cut short."


def name(exchange):
    kind = "streamed" if exchange.agent.stream else "plain"
    return f"{exchange.agent.api}-{kind}-{len(exchange.said.calls)}"


def splits(data):
    """Byte by byte, and at random."""
    chance = random.Random(len(data))
    yield [data[at : at + 1] for at in range(len(data))]
    yield from (Choices(chance.randbytes(40)).split(data) for _ in range(8))


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_parser_keeps_its_promise_on_random_input(harness):
    check, chance = importlib.import_module(f"fuzz.{harness}").check, random.Random(harness)
    for _ in range(300):
        check(chance.randbytes(200))


@pytest.mark.parametrize("exchange", EXCHANGES, ids=name)
def test_any_split_of_a_reply_meters_the_bill(exchange):
    for pieces in splits(b"".join(exchange.chunks)):
        usage, _, final, *_ = metered(exchange, pieces)
        assert (usage.input, usage.output, final) == (USAGE.input, USAGE.output, True)


@pytest.mark.parametrize("drop", [False, True], ids=["calls kept", "calls dropped"])
@pytest.mark.parametrize("exchange", EXCHANGES, ids=name)
def test_any_split_of_a_reply_gains_our_line(exchange, drop):
    agent, said = exchange.agent, exchange.said
    arguments = [call.args for call in said.calls]
    for pieces in splits(b"".join(exchange.chunks)):
        data, held = edited(exchange, pieces, LINE, drop)
        text, calls, _ = agent.api.read(data, agent.stream)
        assert text.startswith(said.text) and text[len(said.text) :].strip() == LINE
        assert [json.loads(call.arguments) for call in held] == arguments
        assert [call.args for call in calls] == ([] if drop else arguments)


@pytest.mark.parametrize("exchange", [e for e in EXCHANGES if framing(e)][::3], ids=name)
def test_a_stream_cut_anywhere_never_passes_for_a_smaller_bill(exchange):
    data = b"".join(exchange.chunks)
    for end in range(0, len(data), 3):
        usage, _, final, *_ = metered(exchange, [data[:end]])
        assert not final or (usage.input, usage.output) == (USAGE.input, USAGE.output)


@pytest.mark.parametrize("exchange", EXCHANGES[::3], ids=name)
def test_any_edited_request_is_valid_for_its_api(exchange):
    """`check` is the scripted provider's, which shares no code with the product."""
    api, spoken, reader = exchange.api, exchange.agent.api, RequestParser()
    for seed in range(10):
        chance, agent, written = random.Random(seed), exchange.agent.fork(), []
        for turn in range(8):
            calls = [Call("bash", {"n": n}, f"call_{turn}_{n}") for n in range(chance.randrange(4))]
            agent.history += spoken.assistant("" if calls else "Done.", calls)
            text = chance.choice(["ok", 'a "b" \\', "cut \ud83d", "\\ud83d", "😀"])
            agent.history += spoken.results([(c, text) for c in calls]) if calls else []
            agent.history += [] if calls else [spoken.user(text)]
            agent.limit = chance.choice([1000, 50_000])
            request = reader.read(api, exchange.path, json.dumps(agent.body()).encode())
            for _ in range(chance.randrange(3)):
                note = f"[LoopGuard] Note {len(written)}."
                written.append(notes.Note(notes.anchor_at_end(request), "loop", note))

            body, limit = request.body.copy(), chance.randrange(16, 1000)
            notes.insert(request, body, notes.place(request, written, ""))
            api.set_limit(body, limit, "")
            if disabled := api.can_disable_tools and chance.random() < 0.3:
                api.disable_tools(body)
            if agent.stream:
                api.ask_usage(body, "")

            sent = json.loads(body.encode())
            spoken.check(sent, spoken.items(sent))
            assert (spoken.limit(sent), bool(spoken.tools_off(sent))) == (limit, disabled)
            history = json.dumps(spoken.items(sent))
            places = [history.index(note.text) for note in written]
            assert places == sorted(places) and json.dumps(text) in history
