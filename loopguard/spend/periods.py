"""Calendar periods and time zones, as people write them and as spans of time."""

import difflib
import functools
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator

PeriodName = Literal["hour", "day", "week", "month", "total"]
_PERIOD_WORDS = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
LOCAL_ZONE = "local"


def _period_name(value: object) -> str:
    word = str(value).strip().lower()
    return _PERIOD_WORDS.get(word, word)


@functools.cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone_name(value: object) -> str:
    wanted = str(value).strip().replace(" ", "_").lower()
    if wanted in ("utc", LOCAL_ZONE):
        return "UTC" if wanted == "utc" else LOCAL_ZONE
    zones = _zones()
    if wanted in zones:
        return zones[wanted]
    near = [name for name in zones if name.endswith("/" + wanted)]
    near = near or difflib.get_close_matches(wanted, zones, 1)
    hint = f"did you mean {zones[near[0]]!r}?" if near else 'write one like "Europe/Berlin"'
    raise ValueError(f"{value!r} is not a time zone: {hint}")


Period = Annotated[PeriodName, BeforeValidator(_period_name)]
Zone = Annotated[str, BeforeValidator(_zone_name)]


def zone(name: str) -> tzinfo | None:
    """Return a zone by its name. None is the machine's own, as in `datetime`."""
    if name == LOCAL_ZONE:
        return None
    return UTC if name == "UTC" else ZoneInfo(name)


def period_bounds(period: PeriodName, timezone: str, now: float) -> tuple[int, int | None]:
    """The period around a moment, on the zone's own calendar. Weeks begin on Monday."""
    if period == "total":
        return 0, None
    local = datetime.fromtimestamp(int(now), zone(timezone))
    if period == "hour":
        # Counted in real seconds, so the hour that a clock change repeats is two periods.
        hour = int(now) - local.minute * 60 - local.second
        return hour, hour + 3600
    start = local.replace(hour=0, minute=0, second=0, fold=0)
    if period == "day":
        end = start + timedelta(days=1)
    elif period == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(weeks=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    return int(start.timestamp()), int(end.timestamp())
