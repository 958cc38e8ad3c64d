"""The arguments and variables that an agent is to be started with."""

from dataclasses import dataclass
from pathlib import Path


class CannotGuard(Exception):
    """The agent's settings give no way to send its calls through LoopGuard. Says what to do."""


@dataclass
class Launch:
    arguments: list[str]  # those after the agent's name
    env: dict[str, str]
    url: str  # the run's, which base paths follow
    scratch: Path  # a private folder, which is deleted when the run ends

    def values(self, *flags: str) -> list[str]:
        """Return each value that is given to one of these options."""
        found = []
        for at, word in enumerate(self.arguments[: self._end_of_options()]):
            flag, joined, value = word.partition("=")
            if flag in flags:
                found += [value] if joined else self.arguments[at + 1 : at + 2]
        return found

    def value(self, *flags: str) -> str:
        """Return the last value that is given to one of these options, or an empty one."""
        return next(reversed(self.values(*flags)), "")

    def _end_of_options(self) -> int:
        return self.arguments.index("--") if "--" in self.arguments else len(self.arguments)

    def add(self, *arguments: str) -> None:
        """Add options after the user's own, since the last one wins."""
        end = self._end_of_options()
        self.arguments[end:end] = arguments

    def set_base_urls(self, paths: dict[str, str]) -> None:
        """Point each of these variables at its base path."""
        self.env |= {name: self.url + path for name, path in paths.items()}

    def set_option(self, flag: str, value: str) -> None:
        """Give an option this value in place of the user's, or else add it."""
        if not self.values(flag):
            self.add(flag, value)
        for at, word in enumerate(self.arguments[: self._end_of_options()]):
            if word == flag:
                self.arguments[at + 1] = value
            elif word.startswith(f"{flag}="):
                self.arguments[at] = f"{flag}={value}"

    def overlay(self, folder: Path, name: str, text: str) -> str:
        """Return a folder of links to all that `folder` holds, in which file `name` has `text`."""
        overlay = self.scratch / "overlay"
        (overlay / name).parent.mkdir(parents=True)
        (overlay / name).write_text(text, "utf-8")
        for level in Path(name).parents:
            for entry in (folder / level).glob("*"):
                if not (link := overlay / level / entry.name).exists():
                    link.symlink_to(entry.absolute())
        return str(overlay)
