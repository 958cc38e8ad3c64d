"""Spend summed by team, person, key, tag, model, session, day or month."""

import csv
import io
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from loopguard.admin.context import Context, TimeRange
from loopguard.sessions.views import View
from loopguard.spend import tags
from loopguard.store import keys, spending
from loopguard.store.spending import MEASURES, Dimension
from loopguard.units import NANO

_DIMENSIONS: dict[str, Dimension] = {
    "team": "team",
    "key": "key_id",
    "person": "key_id",
    "model": "model",
    "session": "session_id",
    "day": "at",
    "month": "at",
}
_TAG = "tag:"
_DATE_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_MONEY = ("usd", "estimated_usd")
# A spreadsheet would run a cell that begins with one of these.
_FORMULA_SIGNS = ("=", "+", "-", "@")


def parse_groups(by: object) -> list[str]:
    """Read "team" or "Teams, model". Raises `ValueError` for an unknown group."""
    words = str(by).lower().replace(",", " ").split()
    groups = list(dict.fromkeys(_group(word) for word in words))
    if not groups or not all(groups):
        raise ValueError(f"{by!r} is not one of {', '.join(_DIMENSIONS)}, tag:NAME")
    return groups


def _group(word: str) -> str:
    """The group that a word names, or "" if none."""
    if word.startswith(_TAG):
        return word if tags.NAME.fullmatch(word.removeprefix(_TAG)) else ""
    singular = "person" if word == "people" else word.removesuffix("s")
    return singular if singular in _DIMENSIONS else ""


def _dimension(group: str) -> Dimension:
    return _DIMENSIONS.get(group, "tags")


class TableQuery(TimeRange):
    format: Annotated[Literal["json", "csv"], BeforeValidator(lambda v: str(v).lower())] = "json"


class ReportQuery(TableQuery):
    by: Annotated[list[str], BeforeValidator(parse_groups)] = Field(["team"])


def report(context: Context, query: ReportQuery) -> list[View] | str:
    """One row for each group: by date if the groups have one, and then the costliest first."""
    zone = query.zone(context.settings)
    dimensions = tuple(dict.fromkeys(map(_dimension, query.by)))
    totals = spending.totals(context.connection, dimensions, *query.bounds(context.settings))
    key_names = keys.names(context.connection)
    # Keys whose names differ only in letter case are one person's.
    spellings = {name.casefold(): name for name in sorted(key_names.values(), reverse=True)}

    def label(group: str, value: Any) -> str:
        if group in _DATE_FORMATS:
            return datetime.fromtimestamp(value, zone).strftime(_DATE_FORMATS[group])
        if group == "key" and key_names.get(value):
            return f"{key_names[value]} ({value})"
        if group == "person" and key_names.get(value):
            return spellings[key_names[value].casefold()]
        if group.startswith(_TAG):
            return tags.decode(value).get(group.removeprefix(_TAG), "")
        return str(value)

    # The ledger sums by the quarter hour, so that any zone's days can be made of its rows.
    merged: dict[tuple[str, ...], View] = {}
    for total in totals:
        labels = tuple(label(group, getattr(total, _dimension(group))) for group in query.by)
        sums = merged.setdefault(labels, dict(zip(query.by, labels, strict=True)))
        for name in MEASURES:
            sums[name] = sums.get(name, 0) + getattr(total, name)
    rows = [row | {name: row[name] / NANO for name in _MONEY} for row in merged.values()]
    rows.sort(key=lambda row: (row.get("month", ""), row.get("day", ""), -row["usd"]))
    return to_csv([*query.by, *MEASURES], rows) if query.format == "csv" else rows


def to_csv(columns: list[str], rows: list[View]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return output.getvalue()


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(_FORMULA_SIGNS) else value
    return f"{Decimal(round(value * NANO)) / NANO:f}"  # never with an exponent
