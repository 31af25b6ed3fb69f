"""The Alembic side. Revisions call the functions here; all else is internal."""

from .move import move_messages_to_column, move_messages_to_table
from .row_security.policies import follow_row_security, unfollow_row_security

__all__ = [
    "follow_row_security",
    "move_messages_to_column",
    "move_messages_to_table",
    "unfollow_row_security",
]
