import pytest

pytest.register_assert_rewrite("tests.web.sites", "tests.web.front_ends")
