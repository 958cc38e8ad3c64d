import pytest
from pydantic import ValidationError

from loopguard.spend.budgets import Budget


@pytest.mark.parametrize("name", ["x" * 100, "क्\u200dष", "👩\u200d💻", "a b"])
def test_a_budget_takes_a_name_in_any_script(name):
    assert Budget(name=name, team=name, max_usd=1).name == name


@pytest.mark.parametrize("name", ["", "x" * 101, "a\nb", "a\u202eb"])
def test_a_budget_refuses_a_name_that_is_long_or_has_hidden_characters(name):
    with pytest.raises(ValidationError, match="printable"):
        Budget(name=name, max_usd=1)
