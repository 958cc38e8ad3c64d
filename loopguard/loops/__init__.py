"""Is this thread still learning anything? Steps go in, a finding comes out; there is no I/O.

`fingerprint` reduces each happening to a `Print`, and `Watch.after` folds prints into the state
of one thread.
"""

from loopguard.loops.finding import Finding
from loopguard.loops.fingerprints import fingerprint
from loopguard.loops.prints import Print
from loopguard.loops.rules import LoopRules
from loopguard.loops.secrets import mask_secrets
from loopguard.loops.watch import Watch
from loopguard.loops.wording import final_answer_text, note_text

__all__ = [
    "Finding",
    "LoopRules",
    "Print",
    "Watch",
    "final_answer_text",
    "fingerprint",
    "mask_secrets",
    "note_text",
]
