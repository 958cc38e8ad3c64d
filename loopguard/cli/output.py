"""Tables and JSON for the terminal. Users' text is printed as text, never as markup."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from loopguard.text import clean


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_outcome(reply: dict[str, Any]) -> None:
    """Print the sentence in which the admin API says what it did."""
    print(printable(reply["outcome"]))


def printable(value: object) -> str:
    """Turn a value into one line of text, with spaces for what a terminal would act on."""
    text = "" if value is None else str(value)
    return clean(text, len(text))


def escaped(text: str) -> str:
    """Show what a terminal would hide or act on as an escape, such as \\x1b."""
    return "".join(
        given if given == shown else given.encode("unicode_escape").decode()
        for given, shown in zip(text, printable(text), strict=True)
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A heading that begins with ">" marks a column that is aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        figures = heading.startswith(">")
        table.add_column(
            heading.lstrip(">"), justify="right" if figures else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if console.is_terminal:
        console.print(table)
        return
    console.width = 10_000  # for grep: a row is a line
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def usd(dollars: float | None) -> str:
    from loopguard.units import format_dollars  # which imports pydantic

    return "" if dollars is None else format_dollars(dollars)


def local_time(moment: str | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromisoformat(moment).astimezone().strftime(pattern) if moment else ""
