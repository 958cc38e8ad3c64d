"""Reference material that is kept outside the repository, because it belongs to others."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def reference(name):
    """The path of a file under ../shared. Skips the test where it is absent."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of this repository")
    return path
