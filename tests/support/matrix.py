"""Which kinds of app a test runs on, of those that it is written for.

By default, the fewest that still cover each database, both kinds of history, and sync and async.
The choice depends on the test's name alone, so it is the same in every run, and differs between
tests, so that every driver gets its share. A slow test with many cases, marked ``one_kind``, runs
each case on one.

A test with a parameter that begins with one of ``FULL_ONLY`` runs only in the full matrix, or when
the command line names it with its parameters. So a default run need not install MySQL.
"""

import zlib
from collections import defaultdict
from functools import cache
from itertools import combinations

from .apps import ASYNC, DIALECTS, SYNC

FULL_ONLY = ("psycopg2", "mysql8")


def pytest_addoption(parser):
    parser.addoption(
        "--matrix",
        choices=["one", "cover", "full"],
        default="cover",
        help="run each test on one kind of app, on enough to cover them, or on all",
    )


def pytest_collection_modifyitems(config, items):
    mode, groups = config.getoption("matrix"), defaultdict(dict)
    if mode == "full":
        return
    named = {argument.partition("::")[2] for argument in config.args if "[" in argument}
    left_out = set()
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        words = [param for param in params if isinstance(param, str)]
        if any(word.startswith(FULL_ONLY) for word in words):
            if item.nodeid.partition("::")[2] not in named:
                left_out.add(item)
        elif not named and (kind := next((w for w in words if w in SYNC + ASYNC), None)):
            groups[item.nodeid.replace(kind, "")][kind] = item
    for name, by_kind in groups.items():
        is_slow = next(iter(by_kind.values())).get_closest_marker("one_kind")
        covering = mode == "cover" and not is_slow
        choices = covers(tuple(by_kind)) if covering else [(kind,) for kind in by_kind]
        chosen = choices[zlib.crc32(name.encode()) % len(choices)]
        left_out |= {item for kind, item in by_kind.items() if kind not in chosen}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@cache
def covers(kinds):
    """Each smallest choice of ``kinds`` that has all their traits."""
    wanted = traits(kinds)
    by_size = (combinations(kinds, size + 1) for size in range(len(kinds)))
    return next(filter(None, ([c for c in each if traits(c) == wanted] for each in by_size)))


def traits(kinds):
    found = set()
    for kind in kinds:
        driver, history = kind.split("-")
        found |= {DIALECTS[driver].partition("+")[0], history, "async" if kind in ASYNC else "sync"}
    return found
