import pytest

from loopguard.config import Source
from loopguard.runner import environment

WEBHOOK = "http://127.0.0.1:9/secret"


@pytest.mark.parametrize(
    "name", ["LOOPGUARD_WEBHOOK", "loopguard_alerts_webhook", "LOOPGUARD_ALERTS__WEBHOOK"]
)
def test_the_webhook_is_withheld_in_every_spelling_that_sets_it(monkeypatch, name):
    monkeypatch.setenv(name, WEBHOOK)
    settings = Source().read()
    assert settings.alerts.webhook == WEBHOOK
    assert name not in environment.for_checks(settings)
