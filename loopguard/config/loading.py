"""Lays flags over variables over the file, and remembers where each value came from."""

import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from loopguard.config.files import read_toml
from loopguard.config.settings import Settings
from loopguard.config.validation import (
    Location,
    Table,
    as_flag,
    inner_model,
    normalise,
    place_in,
    validate,
)
from loopguard.errors import ConfigError
from loopguard.spend.caps import CAP_NAMES

FILE_NAME = "loopguard.toml"
_PREFIX = "LOOPGUARD_"
_PATHS = ("database", "tls_cert", "tls_key")  # in the file, these start from its folder
_ANY_MOMENT = 2e9  # prices change with the date, but not whether a model has one


def _short_names() -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each setting that a flag or variable can name, and its place in the file."""
    for name, setting in Settings.model_fields.items():
        table, is_collection = inner_model(setting.annotation)
        if table is None:
            yield name, (name,)
        elif not is_collection:
            yield from ((f"{name}_{key}", (name, key)) for key in table.model_fields)
    yield from ((name, ("session", name)) for name in CAP_NAMES)
    yield "on_stop", ("loops", "on_stop")
    yield "webhook", ("alerts", "webhook")
    yield "database_url", ("database",)


_PLACES = dict(_short_names())


@dataclass(frozen=True)
class Source:
    """Where settings come from, so that they can be read again when the file changes."""

    path: Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)
    as_found: bytes | None = field(default=None, repr=False)  # the file, before it was parsed

    @classmethod
    def find(cls, path: Path | None = None, **flags: Any) -> "Source":
        """`flags` are named like the options, such as `max_usd`. None means not given."""
        if path is None and os.environ.get(_PREFIX + "CONFIG"):
            path = Path(os.environ[_PREFIX + "CONFIG"])
        if path is None:
            usual = (Path(FILE_NAME), platformdirs.user_config_path("loopguard") / FILE_NAME)
            path = next((candidate for candidate in usual if candidate.exists()), None)
        given = {name: value for name, value in flags.items() if value is not None}
        path = path and Path(os.path.expanduser(path))
        return cls(path, given, cls(path).content())

    def content(self) -> bytes | None:
        """The file's bytes. None if there is no file, or it is a pipe, which reads only once."""
        try:
            return self.path.read_bytes() if self.path and self.path.is_file() else None
        except OSError:
            return None

    def read(self, *, serving: bool = False) -> Settings:
        """Raises `ConfigError`. `serving` also checks the upstreams, which loads the price list."""
        path = self.path
        table = normalise(Settings, read_toml(path), str(path)) if path else {}
        for key in _PATHS:
            if path and isinstance(named := table.get(key), str) and "://" not in named:
                table[key] = str(path.parent / os.path.expanduser(named))
        origins: dict[Location, str] = {}
        flags = ((name, as_flag(name), value) for name, value in self.flags.items())
        for name, origin, value in (*_variables(), *flags):
            _put(table, _PLACES[name], value)
            origins[_PLACES[name]] = origin

        def source_of(location: Location) -> str:
            origin = origins.get(location[:1]) or origins.get(location[:2])
            return origin or place_in(path or "settings", location)

        settings = validate(Settings, table, source_of)
        if serving:
            _check_upstreams(settings, path)
        return settings


def load(path: Path | None = None, **flags: Any) -> Settings:
    return Source.find(path, **flags).read()


def _check_upstreams(settings: Settings, path: Path | None) -> None:
    from loopguard.config import upstreams
    from loopguard.spend.prices import PriceCatalog

    try:
        upstreams.resolve(settings)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    problems = upstreams.missing_keys(settings)
    prices = PriceCatalog(settings.prices)
    for model, override in settings.prices.items():
        if override.like and prices.price("", model, "", _ANY_MOMENT) is None:
            problems.append(f"prices.{model!r}.like: {override.like!r} is not in the price list")
    if problems:
        raise ConfigError("\n".join(f"{path}: {problem}" for problem in problems))


def _variables() -> Iterator[tuple[str, str, str]]:
    """Yield the short name, the variable and the value of each setting in the environment."""
    for variable, value in sorted(os.environ.items()):
        if not variable.upper().startswith(_PREFIX) or not value.strip():
            continue
        name = variable[len(_PREFIX) :].lower().replace("__", "_")
        if name in _PLACES:
            # Kubernetes sets LOOPGUARD_PORT=tcp://... for a Service named loopguard.
            if not (name.endswith("port") and value.startswith("tcp://")):
                yield name, variable, value.strip()
        elif near := difflib.get_close_matches(name, (*CAP_NAMES, "daily_usd"), 1, 0.84):
            # Other variables are let be, but a misspelt cap would be no cap at all.
            raise ConfigError(f"{variable}: unknown; did you mean {_PREFIX}{near[0].upper()}?")


def _put(table: Table, place: tuple[str, ...], value: Any) -> None:
    inner = table.setdefault(place[0], {}) if len(place) > 1 else table
    if isinstance(inner, dict):  # if not, validation says what is wrong with the file
        inner[place[-1]] = value
