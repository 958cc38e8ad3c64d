"""Which of a provider's errors pass with time, and how long to wait for them."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

# With these, about five hours of an outage are waited out.
MAX_WAITS = 30
_FIRST_BACKOFF_SECONDS = 2
_MAX_BACKOFF_SECONDS = 900
# After this many waits in a row, a provider's "try again in a second" is no longer believed.
_TRUSTED_WAITS = 5
_MAX_WAIT_SECONDS = 8 * 86400  # a subscription's longest window is a week

# Providers answer 429 for these too, but only a payment helps.
_OUT_OF_CREDIT = re.compile(
    r"insufficient[_ ](?:quota|credit|balance|funds)|usage_not_included|billing_(?:error|hard|not)"
    r"|credit balance|spend(?:ing)?[_ ](?:limit|cap)|credits are depleted|\blimit: 0\b",
    re.IGNORECASE,
)
# Gemini says this of a limit per minute too, and then gives a delay.
_QUOTA = re.compile(r"exceeded your current quota", re.IGNORECASE)
# In a stream, an error has no status to tell that the request itself is at fault.
_BAD_REQUEST = re.compile(r"invalid|context.(?:length|window)|content.filter|policy", re.IGNORECASE)
_DELAY_IN_BODY = re.compile(r'"(?:resets_in_seconds|retryDelay)"\s*:\s*"?([\d.]+)')
_TIME_IN_BODY = re.compile(r'"resets_at"\s*:\s*(\d+)')
_MESSAGE = re.compile(r'"(?:message|error)"\s*:\s*"((?:[^"\\]|\\.){1,200})')


@dataclass(frozen=True)
class ProviderError:
    """A model call that failed at the provider, or on the way there."""

    status: int  # 200 for a reply that failed after it had begun
    message: str
    is_temporary: bool
    retry_at: float | None = None  # as the provider stated it

    def __str__(self) -> str:
        what = "broke off its reply" if self.status == 200 else f"answered {self.status}"
        return f"The provider {what}" + (f" ({self.message})." if self.message else ".")

    def seconds_to_wait(self, earlier_waits: int, now: float) -> float:
        if self.retry_at is None:
            return _backoff(earlier_waits)
        stated = min(max(self.retry_at - now, 0), _MAX_WAIT_SECONDS)
        if earlier_waits < _TRUSTED_WAITS:
            return stated
        return max(stated, _backoff(earlier_waits - _TRUSTED_WAITS))


def _backoff(earlier_waits: int) -> float:
    return float(min(_FIRST_BACKOFF_SECONDS * 2**earlier_waits, _MAX_BACKOFF_SECONDS))


def classify(status: int, headers: Mapping[str, str], body: str, now: float) -> ProviderError:
    """`body` is the start of the error's body, so it may be incomplete JSON."""
    retry_at = _retry_at(status, headers, body, now)
    needs_payment = _OUT_OF_CREDIT.search(body) or (_QUOTA.search(body) and retry_at is None)
    may_pass = status in (408, 429) or (status >= 500 and status not in (501, 505))
    may_pass |= status == 200 and not _BAD_REQUEST.search(body)
    found = _MESSAGE.search(body)
    message = found[1].removeprefix("[LoopGuard] ").rstrip(".") if found else ""
    return ProviderError(status, message, may_pass and not needs_payment, retry_at)


def _retry_at(status: int, headers: Mapping[str, str], body: str, now: float) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return now + milliseconds / 1000
    if (seconds := _number(headers.get("retry-after"))) is not None:
        return now + seconds
    with contextlib.suppress(ValueError, OverflowError):
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp()
    if (delay := _DELAY_IN_BODY.search(body)) and (seconds := _number(delay[1])) is not None:
        return now + seconds
    if moment := _TIME_IN_BODY.search(body):
        return _number(moment[1])
    # A Claude subscription sends this with every reply, so it counts only when that limit is hit.
    if (
        status == 429
        and headers.get("anthropic-ratelimit-unified-status", "rejected") == "rejected"
    ):
        return _number(headers.get("anthropic-ratelimit-unified-reset"))
    return None


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None
