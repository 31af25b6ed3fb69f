"""Reading text with no model: its terms for the index, and what a query asks for."""
