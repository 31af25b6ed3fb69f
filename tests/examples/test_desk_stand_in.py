"""How the desk's stand-in model reads a request for a refund."""

import pytest

from desk.stand_in import ask_for_refund

ORDERS = [
    {"id": 1005, "item": "Solar-powered torch", "refundable_cents": 2999},
    {"id": 1006, "item": "Glass hammer", "refundable_cents": 4500},
]


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("Refund order 1006", 4500),
        ("Refund #1006.", 4500),
        ("Refund my glass hammer", 4500),
        ("Refund 5 dollars of order 1006", 500),
        ("Refund $1,000 of order 1006", 100_000),
        ("Refund $1005 of order 1006", 100_500),
        ("Refund $5.5, order 1006", 550),
        ("Refund order 1006: $5.", 500),
        ("Refund $.75 of 1006", 75),
        ("Refund 1006, 5$", 500),
        ("Refund 50 cents of order 1006", 50),
        ("Refund $5 | 1006", 500),
        ("Refund please | order 1006", 4500),
        ("Refund half of order 1006 | 22.50", 2250),
        ("Refund five dollars | 1006 | all", 4500),
        ("Refund $5", "Which"),
        ("Refund order 1003", "Which"),
        ("Refund orders 1005 and 1006", "Which"),
        ("Refund five dollars of order 1006", "How much"),
        ("Refund 5 of order 1006", "How much"),
        ("Refund $5,50 of order 1006", "How much"),
        ("Refund $5.555 of order 1006", "How much"),
        ("Refund -$5 of order 1006", "How much"),
        ("Refund €5 of order 1006", "How much"),
        ("Refund $5 or $6 of order 1006", "How much"),
    ],
)
def test_it_reads_the_amount_or_asks(said, meant):
    text, call = ask_for_refund(said.split(" | "), ORDERS)
    if isinstance(meant, str):
        assert (text.startswith(meant), call) == (True, None)
    else:
        assert (call.args["order_id"], call.args["cents"]) == (1006, meant)
