"""Every setting, with its type and default."""

import fnmatch
import functools
import ipaddress
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    field_validator,
    model_validator,
)

from loopguard.loops import LoopRules
from loopguard.spend.budgets import Budget
from loopguard.spend.caps import Caps, CapSettings
from loopguard.spend.limits import LimitSettings
from loopguard.spend.overrides import PriceOverride
from loopguard.spend.periods import LOCAL_ZONE, Zone
from loopguard.units import Count, Dollars, Duration, PositiveDuration

DAILY_BUDGET = "daily"
AWS_REGION = r"[a-z]{2,4}(?:-[a-z]+){1,2}-\d{1,2}"
# First path segments that mean something else.
_RESERVED_NAMES = ("s", "v1", "v1beta")


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # The value is left out of these messages, since an address can hold a secret.
    if not valid or re.search(r"\s", url):
        raise ValueError("is not a web address: write one like https://llm.example.com")
    return url


def _base_url(url: str) -> str:
    parts = urlsplit(_web_address(url))
    if parts.query or parts.fragment or parts.username:
        raise ValueError("must be a base URL, without a query or a login")
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", name := name.removeprefix("$")):
        raise ValueError("must be the name of an environment variable, not the secret itself")
    return name


def _aws_region(name: str) -> str:
    if not re.fullmatch(AWS_REGION, name):
        raise ValueError("is not an AWS region: write one like us-east-1")
    return name


def _as_word(value: object) -> object:
    return re.sub(r"[- ]", "_", value.strip().lower()) if isinstance(value, str) else value


def _as_list(value: object) -> object:
    """A variable gives a list as "a b" or "a, b"."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _as_urls(value: object) -> object:
    """Only spaces part these, since a URL can hold a comma."""
    return value.split() if isinstance(value, str) else value


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Role = Annotated[Literal["viewer", "approver", "admin"], AnyCase]
Port = Annotated[int, Field(ge=0, le=65535)]
Moment = Annotated[datetime, AfterValidator(lambda at: at.replace(tzinfo=at.tzinfo or UTC))]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)


class SessionSettings(CapSettings):
    holds: Annotated[Literal["rolling", "worst_case"], BeforeValidator(_as_word)] = "rolling"
    unbounded: Annotated[Literal["allow", "refuse"], AnyCase] = "allow"
    unbounded_tokens: Count = 50_000


class TeamSettings(LimitSettings, CapSettings):
    """Caps for each of a team's sessions, and limits for all its calls together."""


class SignInSettings(_Strict):
    """Sign-in through a company's proxy, which names the user in a header."""

    trusted_proxies: Annotated[tuple[IPvAnyNetwork, ...], BeforeValidator(_as_list)] = ()
    header: Annotated[str, AnyCase, Field(min_length=1)] = "x-forwarded-email"
    default_role: Role | None = None  # for those who are not among the users


class UpstreamSettings(_Strict):
    url: BaseUrl | None = None  # may be left out for a built-in name
    provider: Annotated[str, AnyCase] | None = None
    api_key_env: Variable | None = None
    aws_sign: bool = False  # with this process's own AWS credentials
    aws_region: Annotated[str, AnyCase, AfterValidator(_aws_region)] | None = None
    aws_profile: str | None = None

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if self.aws_sign and self.api_key_env:
            raise ValueError("give either aws_sign or api_key_env, not both")
        if self.aws_profile and not self.aws_sign:
            raise ValueError("aws_profile is only for signing: add aws_sign = true")
        return self


class ApprovalRule(_Strict):
    tool: str = "*"
    match: str | None = None
    action: Annotated[Literal["ask", "deny"], AnyCase] = "ask"
    every_turns: Annotated[Count, Field(gt=0)] | None = None
    reason: str | None = None
    timeout: PositiveDuration = 300.0

    @field_validator("match")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @property
    def label(self) -> str:
        every = f" every {self.every_turns} turns" if self.every_turns else ""
        return self.tool + (f" matching {self.match}" if self.match else "") + every

    def names(self, tool: str) -> bool:
        """Whether the rule's `tool` pattern matches this tool."""
        return fnmatch.fnmatchcase(tool.lower(), self.tool.lower())


class JudgeSettings(_Strict):
    upstream: str | None = None
    model: str | None = None


class AlertSettings(_Strict):
    webhook: Annotated[str, AfterValidator(_web_address)] | None = None
    secret_env: Variable = "LOOPGUARD_WEBHOOK_SECRET"
    notify: Annotated[tuple[str, ...], BeforeValidator(_as_urls)] = Field(default=(), repr=False)


class Settings(_Strict):
    host: str = "127.0.0.1"
    port: Port = 4747
    admin_host: str | None = None
    admin_port: Port = 4748
    database: str | None = None
    upstream: BaseUrl | None = None
    public_url: BaseUrl | None = None  # of the admin port, for links in notices
    contact: str = ""  # whom the holder of a key asks for more
    tls_cert: Path | None = None
    tls_key: Path | None = None
    intercept: bool = False
    intercept_port: Port = 4749
    observe: bool = False
    require_key: bool = False
    allow_anonymous: bool = False
    daily_usd: Dollars | None = None
    timezone: Zone = LOCAL_ZONE
    retention: Annotated[Duration, Field(ge=1)] = 30 * 86400.0
    session_retention: Annotated[Duration, Field(ge=1)] | None = None  # for idle sessions
    drain_timeout: Duration = 600.0
    upstream_timeout: PositiveDuration = 1800.0
    upload_timeout: PositiveDuration = 30.0  # how long a request's body may stall
    request_memory_mib: Annotated[int, Field(ge=96)] = 160  # for all request bodies together
    # Web sites that may call the agents' port without a key, such as https://*.example.com.
    allowed_origins: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    price_date: Moment | None = None
    price_refresh: bool | Annotated[str, AfterValidator(_web_address)] = False
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"

    session: SessionSettings = SessionSettings()
    teams: dict[str, TeamSettings] = {}
    phases: dict[str, CapSettings] = {}
    loops: LoopRules = LoopRules()
    upstreams: dict[str, UpstreamSettings] = {}
    prices: dict[str, PriceOverride] = {}
    budgets: tuple[Budget, ...] = ()
    approvals: tuple[ApprovalRule, ...] = ()
    judge: JudgeSettings = JudgeSettings()
    alerts: AlertSettings = AlertSettings()
    sign_in: SignInSettings = SignInSettings()

    @field_validator("upstreams")
    @classmethod
    def _usable_names(cls, upstreams: dict[str, UpstreamSettings]) -> dict[str, UpstreamSettings]:
        for name in upstreams:
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name) or name.lower() in _RESERVED_NAMES:
                raise ValueError(f"{name!r} cannot be the first segment of a path: rename it")
        return {name.lower(): upstream for name, upstream in upstreams.items()}

    @model_validator(mode="after")
    def _budget_names_differ(self) -> Self:
        names = Counter(budget.name.casefold() for budget in self.all_budgets)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two budgets are named {twice[0]!r}: each needs a name of its own")
        return self

    def replacing(self, **changes: Any) -> "Settings":
        """A copy with changes, not validated. `model_copy` would keep the cached properties."""
        fields = {name: getattr(self, name) for name in Settings.model_fields}
        return Settings.model_construct(**fields | changes)

    @functools.cached_property
    def all_budgets(self) -> tuple[Budget, ...]:
        """`budgets`, and the one that `daily_usd` stands for."""
        if self.daily_usd is None:
            return self.budgets
        daily = Budget(
            name=DAILY_BUDGET, max_usd=self.daily_usd, period="day", timezone=self.timezone
        )
        return (*self.budgets, daily)

    @functools.cached_property
    def _caps_by_team(self) -> dict[str, Caps]:
        everyone = self.session.caps()
        return {"": everyone} | {t.casefold(): everyone | c.caps() for t, c in self.teams.items()}

    def session_caps(self, team: str = "") -> Caps:
        return self._caps_by_team.get(team.casefold(), self._caps_by_team[""])

    def phase_caps(self, phase: str) -> Caps:
        named = (caps for name, caps in self.phases.items() if name.casefold() == phase.casefold())
        return next(named, CapSettings()).caps()

    @functools.cached_property
    def solo(self) -> bool:
        """Whether every caller can be taken for the one who runs it: on loopback, and no keys."""
        keyed = (
            self.require_key
            or self.teams
            or any(budget.team or budget.key or budget.per for budget in self.budgets)
            or any(upstream.api_key_env for upstream in self.upstreams.values())
        )
        return self.local and not keyed

    @functools.cached_property
    def local(self) -> bool:
        return is_loopback(self.host)

    @property
    def admin_local(self) -> bool:
        return is_loopback(self.admin_host or self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
