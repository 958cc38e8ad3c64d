"""Is this thread still learning anything? Steps go in, a finding comes out; there is no I/O.

`fingerprint` reduces each step to a `Fingerprint`, and `LoopTracker.after` folds those into the
state of one thread.
"""

from loopguard.loops.finding import Finding
from loopguard.loops.fingerprints import fingerprint
from loopguard.loops.prints import Fingerprint
from loopguard.loops.settings import LoopRules
from loopguard.loops.tracker import LoopTracker
from loopguard.loops.wording import final_answer_text, note_text
from loopguard.masking import mask_secrets

__all__ = [
    "Finding",
    "Fingerprint",
    "LoopRules",
    "LoopTracker",
    "final_answer_text",
    "fingerprint",
    "mask_secrets",
    "note_text",
]
