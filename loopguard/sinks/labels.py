"""Label values that no client can multiply without end."""

import functools

from genai_prices import data_snapshot

from loopguard.config import Settings
from loopguard.spend import families
from loopguard.spend.model_names import bare_name

OTHER = "other"
_MAX_VALUES = 100  # of one label
_MAX_MODELS_REMEMBERED = 2_000


class Bounded(dict[str, str]):
    """A label's first values stand for themselves, and later ones share one."""

    def __missing__(self, value: str) -> str:
        return self.setdefault(value, value) if len(self) < _MAX_VALUES else OTHER


@functools.cache
def _listed_models() -> frozenset[str]:
    providers = data_snapshot.get_snapshot().providers
    return frozenset(bare_name(model.id) for provider in providers for model in provider.models)


class ModelLabels:
    """From a model's name, which any client can make up, to a label that none can."""

    def __init__(self, settings: Settings, labels: Bounded) -> None:
        self._labels = labels
        self._configured = {
            bare_name(name): model
            for model, price in settings.prices.items()
            for name in (*price.aliases, model)
        }
        self.label = functools.lru_cache(_MAX_MODELS_REMEMBERED)(self._label)

    def _label(self, model: str) -> str:
        name = bare_name(model)
        if name not in self._configured and name not in _listed_models():
            brand = families.brand_of(name)
            name = f"{brand[0]}-unlisted" if brand else OTHER
        return self._labels[self._configured.get(name, name)]
