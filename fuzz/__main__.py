"""Runs one harness under atheris: `python -m fuzz requests -max_total_time=60`.

It needs `pip install atheris`. Further arguments are libFuzzer's.
"""

import importlib
import sys
from pathlib import Path

import atheris

from fuzz import HARNESSES

if len(sys.argv) < 2 or sys.argv[1] not in HARNESSES:
    sys.exit(f"usage: python -m fuzz {{{','.join(HARNESSES)}}} [libFuzzer's options]")
name = sys.argv[1]
with atheris.instrument_imports(include=["loopguard"]):
    harness = importlib.import_module(f"fuzz.{name}")
corpus = Path(".cache/fuzz", name)
corpus.mkdir(parents=True, exist_ok=True)
options = [f"-artifact_prefix={corpus}-", "-max_len=256", "-len_control=0", "-timeout=10"]
atheris.Setup([sys.argv[0], str(corpus), *options, *sys.argv[2:]], harness.check)
atheris.Fuzz()
