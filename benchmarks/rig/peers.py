"""Installs the gateways that LoopGuard is compared with: `python -m benchmarks.rig.peers`.

Each gets an environment of its own under .cache.
"""

import subprocess
import venv
from importlib.metadata import distributions
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache"
VERSIONS = {"tensorzero": "2026.6.0", "litellm": "1.114.2"}


def python(name: str) -> Path:
    return CACHE / name / "bin/python"


def is_installed(name: str) -> bool:
    return (CACHE / name / VERSIONS[name]).exists()


def _pip_install(name: str, *arguments: str) -> None:
    subprocess.run([python(name), "-m", "pip", "install", "--quiet", *arguments], check=True)


def _proxy_requirements(name: str) -> list[str]:
    """Return what a package and its `proxy` extra need, without pins on LiteLLM's own packages.

    LiteLLM pins versions of those that are not always published.
    """
    folders = [str(folder) for folder in (CACHE / name).glob("lib/*/site-packages")]
    [package] = distributions(name=name, path=folders)
    lines = [line.replace("'", '"') for line in package.requires or ()]
    lines = [line.replace('extra == "proxy"', 'os_name != ""') for line in lines]
    lines = [line for line in lines if "extra ==" not in line]
    return [line.partition("==")[0] if line.startswith("litellm-") else line for line in lines]


def install(name: str) -> None:
    venv.create(CACHE / name, clear=True, with_pip=True)
    _pip_install(name, "--no-deps", f"{name}=={VERSIONS[name]}")
    _pip_install(name, *_proxy_requirements(name))
    (CACHE / name / VERSIONS[name]).touch()


if __name__ == "__main__":
    for peer in VERSIONS:
        if not is_installed(peer):
            install(peer)
