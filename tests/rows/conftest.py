import pytest

from .shop import Shop


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
def one_shop(one_app):
    return Shop(one_app)
