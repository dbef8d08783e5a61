import pytest

from tests.optimizer.differential.poison import PoisoningOwnership


@pytest.fixture
def poison(monkeypatch):
    """From the call of this on, the code that the optimizer compiles poisons its dead storage."""
    name = "nballoc.optimizer.rewriting.steps.Ownership"
    return lambda: monkeypatch.setattr(name, PoisoningOwnership)
