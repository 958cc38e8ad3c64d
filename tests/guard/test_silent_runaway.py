"""A stream that repeats itself and then falls silent is still ended at its cap."""

from concurrent.futures import ThreadPoolExecutor

from loopguard.loops import LoopRules
from loopguard.loops.repetition import RepetitionDetector
from tests.support import CHAT, Gate, Raw
from tests.support.codecs import sse

from .opus import coder

PASSAGE = "I will now check the file again to be sure. "


def thinking(text):
    return sse({"id": "c", "choices": [{"index": 0, "delta": {"reasoning_content": text}}]})


def passages_in_a_runaway():
    detector = RepetitionDetector(LoopRules())
    return next(n for n in range(1, 10_000) if detector.feed("thinking", PASSAGE.encode()))


def test_the_cap_ends_a_stream_whose_last_small_chunk_made_it_a_runaway(opus, paced):
    most = thinking(PASSAGE * (passages_in_a_runaway() - 1))
    chunks = [most, 0.05, thinking(PASSAGE), gate := Gate()]
    paced.script(Raw(chunks, content_type="text/event-stream"))
    agent = coder(opus, 5, CHAT)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(agent.post)
        gate.wait_until_reached()
        coder(opus, 0.001, CHAT, session=agent.session).post()  # lowers the session's cap
        try:
            assert b"This reply was cut short" in answer.result(15).content
        finally:
            gate.open()
