"""Ordering what a search found, with no I/O and no model.

`matches` scores places by the index alone, and `order` reads the texts of the `shortlist`. Each
signal adds its value times its weight in `weights`.
"""
