"""Keeps the price list up to date in the background, for those who ask for it."""

from datetime import UTC, datetime

from genai_prices import UpdatePrices, data_snapshot
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from loopguard.spend.price_list import PriceList


class _CheckedUpdates(UpdatePrices):
    def fetch(self) -> data_snapshot.DataSnapshot | None:
        """Fetch the list. If we cannot use it, raise, which leaves the last one in place."""
        snapshot = super().fetch()
        if snapshot is None or not any(provider.models for provider in snapshot.providers):
            raise ValueError("the list has no models")
        PriceList(snapshot, datetime.now(UTC), "", "").check()
        return snapshot


class PriceRefresh:
    """Runs genai-prices' updater, which fetches every hour in a thread of its own.

    A `PriceCatalog` uses each new list from its next look-up. No call waits for a fetch.
    """

    def __init__(self) -> None:
        self._updates: UpdatePrices | None = None

    def configure(self, setting: bool | str) -> None:
        """Start, stop or change the address, and return at once. True is genai-prices' own."""
        url = DEFAULT_UPDATE_URL if setting is True else setting
        if self._updates is not None and self._updates.url != url:
            self._updates.stop()  # type: ignore[no-untyped-call]
            self._updates = None
            data_snapshot.set_custom_snapshot(None)
        if url and self._updates is None:
            self._updates = _CheckedUpdates(url=url)
            self._updates.start()

    def wait(self, seconds: float) -> bool:
        """Return whether a fetch succeeded within that time. Raises the fetch's error."""
        return self._updates is not None and self._updates.wait(seconds)
