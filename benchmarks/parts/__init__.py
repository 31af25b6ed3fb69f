"""One module a measurement, each with `measure(lab: Lab) -> Report`.

A new part needs its name here and its pair of markers in docs/benchmarks.md.
"""

PARTS = (
    "turns",
    "features",
    "concurrency",
    "waiting",
    "overhead",
    "queries",
    "recall",
    "queue",
    "encryption",
)
