import pytest

from tests.support.providers import APIS


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[None, len], ids=["whole", "streamed"])
def stream(request):
    return request.param
