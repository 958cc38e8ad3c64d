"""Drives an interactive program in tmux, as a person at a terminal would."""

import re
import subprocess
import time


class Terminal:
    """Use as a context manager. It has a tmux server of its own, with its socket in `folder`."""

    def __init__(self, command, folder, env, cwd):
        self._folder, self._env = folder, env
        self._tmux("new-session", "-d", "-x", "220", "-y", "70", "-c", cwd, *command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server", check=False)

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    def wait_for(self, pattern, seconds=60):
        """Return the last match on the screen. A space in `pattern` also matches a line break."""
        deadline = time.monotonic() + seconds
        while not (found := list(re.finditer(pattern.replace(" ", r"\s+"), self.screen))):
            assert time.monotonic() < deadline, f"{pattern!r} did not appear in:\n{self.screen}"
            time.sleep(0.25)
        return found[-1]

    def press(self, key):
        self._tmux("send-keys", key)

    def say(self, text):
        self._tmux("send-keys", "-l", text)
        self.wait_for(re.escape(text).replace("\\ ", " "))
        time.sleep(0.5)  # an Enter that comes right behind the text counts as part of a paste
        self.press("Enter")

    def _tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.sock", *map(str, arguments)]
        options = {"cwd": self._folder, "env": self._env, "capture_output": True, "text": True}
        return subprocess.run(command, check=check, **options).stdout
