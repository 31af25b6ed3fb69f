"""Finding which keys a row's stored values are under, and rewriting those values."""
