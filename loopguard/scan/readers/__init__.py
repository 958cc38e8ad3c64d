"""One module for each format of log. To add one, write `matches` and `read`, and list it here."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from loopguard.scan.readers import (
    atif,
    claude_code,
    codex,
    codex_exec,
    copilot,
    cursor,
    droid,
    entire,
    gemini_cli,
    mini_swe_agent,
    opencode,
    openhands,
    pi,
    pydantic_ai,
    qwen_code,
    swe_agent,
)
from loopguard.scan.transcript import Threads
from loopguard.wire.body import Json


class LogFormat(NamedTuple):
    name: str
    matches: Callable[[Json], bool]  # whether a record is of this format; the first match wins
    read: Callable[[Iterable[Json], Threads], None]  # gets that record and all after it
    one_record: bool = False  # each record is a whole log


LOG_FORMATS = (
    LogFormat("stream-json", claude_code.matches_stream, claude_code.read),
    LogFormat("Claude Code", claude_code.matches, claude_code.read),
    LogFormat("Codex", codex.matches, codex.read),
    LogFormat("codex exec", codex_exec.matches, codex_exec.read),
    LogFormat("Copilot CLI", copilot.matches, copilot.read),
    LogFormat("Cursor", cursor.matches, cursor.read),
    LogFormat("Droid", droid.matches, droid.read),
    LogFormat("Entire", entire.matches, entire.read),
    LogFormat("Gemini CLI", gemini_cli.matches, gemini_cli.read),
    LogFormat("Gemini CLI stream", gemini_cli.matches_stream, gemini_cli.read_stream),
    LogFormat("OpenCode", opencode.matches, opencode.read),
    LogFormat("OpenHands", openhands.matches, openhands.read),
    LogFormat("OpenHands SDK", openhands.matches_sdk, openhands.read_sdk),
    LogFormat("pi", pi.matches, pi.read),
    LogFormat("Pydantic AI", pydantic_ai.matches, pydantic_ai.read),
    LogFormat("Qwen Code", qwen_code.matches, qwen_code.read),
    LogFormat("ATIF", atif.matches_lines, atif.read_lines),
    LogFormat("ATIF", atif.matches, atif.read, one_record=True),
    LogFormat("SWE-agent", swe_agent.matches, swe_agent.read, one_record=True),
    LogFormat("mini-swe-agent", mini_swe_agent.matches, mini_swe_agent.read, one_record=True),
)
