"""The tables of facts and recall, and the queries on them."""
