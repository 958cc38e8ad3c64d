"""Is this thread still learning anything? Steps go in, a finding comes out; there is no I/O.

`parse` and `classify` reduce each step to a `Fingerprint`. `LoopTracker.after` shows that to the
`detectors`, which name a kind of stall, and `escalation` says when a stall earns a note or a stop.
"""

from loopguard.loops.classify.step import fingerprint, second_opinion
from loopguard.loops.finding import Finding
from loopguard.loops.fingerprints import Fingerprint
from loopguard.loops.messages import exempting_setting, final_answer_text, note_text
from loopguard.loops.parse.text_calls import pair_text_calls
from loopguard.loops.settings import LoopRules
from loopguard.loops.tracker import LoopTracker

__all__ = [
    "Finding",
    "Fingerprint",
    "LoopRules",
    "LoopTracker",
    "exempting_setting",
    "final_answer_text",
    "fingerprint",
    "note_text",
    "pair_text_calls",
    "second_opinion",
]
