import pytest

from .helpers import bag_of_words


@pytest.fixture(params=["words", "words by index", "hybrid"])
def embedder(request, limits):
    if request.param == "words by index":
        limits(passages_read=0)
    return bag_of_words if request.param == "hybrid" else None


@pytest.fixture
def sqlite(make_app):
    """For what Python alone decides."""
    return make_app("sqlite-table")
