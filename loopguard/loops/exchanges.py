"""Make one mark of a call that is written in a reply and the messages that answer it.

The two halves are fingerprinted apart, since either may turn out to be ordinary talk.
"""

from msgspec.structs import replace

from loopguard.loops import content
from loopguard.loops.calls import Call
from loopguard.loops.prints import Is, Mark, digest
from loopguard.loops.results import read_result

_ANY_CALL = Call("", "", "", "", "", "", words=[], handles=[], flags=Is.PROBE, shown=[])
_MOST_STAGES = 4
_NEVER_A_STATE = Is.EVERYDAY | Is.EDIT | Is.COMMAND


def observation(text: str) -> Mark:
    """A message, read as the result of a call that is not known yet."""
    result = read_result(text, False, _ANY_CALL)
    return Mark(0, result.exact, result.outline, 0, 0, 0, terms=0, flags=result.flags)


def answered(call: Mark, part: Mark) -> Mark:
    """`call` with one more part of its result.

    The call goes into every hash, so only a call that is made again can stall. One answer to
    different calls proves nothing here: it may be a person's "continue".
    """
    outline = digest(f"{call.call} {call.outline} {part.outline}")
    result = digest(f"{call.call} {call.result} {part.result}")
    told = part.flags & ~Is.NOTHING
    if call.flags & _NEVER_A_STATE or part.flags & Is.NOTHING:
        told &= ~Is.MAY_BE_STATE
    if call.flags & Is.WRITES or (call.flags & Is.STORED and not told & Is.ONE_WORD):
        told = content.as_quoted(told)
    stages = (*call.stages, outline)[:_MOST_STAGES]
    flags = call.flags | told
    return replace(call, result=result, outline=outline, gist=outline, flags=flags, stages=stages)


def is_the_start_of(mark: Mark, whole: Mark | None) -> bool:
    """Whether the result so far only opens an earlier one, as a client's heading does."""
    return whole is not None and mark.outline in whole.stages[:-1]
