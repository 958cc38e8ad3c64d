"""`loopguard init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def init(
    folder: Annotated[Path, Argument(help="Default: here.", show_default=False)] = Path(),
) -> None:
    """Write a starter loopguard.toml and workflow.toml. A file that exists is left alone."""
    from importlib.resources import files

    from loopguard.config import ConfigError

    for name in ("loopguard.toml", "workflow.toml"):
        path = folder / name
        if path.exists() or path.is_symlink():
            print(f"Kept {path}, which exists already.")
            continue
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes((files("loopguard.runner") / "starters" / name).read_bytes())
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
        print(f"Wrote {path}.")
    print(
        "\nLook over their caps, and then:\n"
        '  loopguard run --workflow workflow.toml --check "make test" --prompt "YOUR TASK" \\\n'
        "    -- claude -p {prompt} --allowedTools Bash,Edit,Write"
    )
