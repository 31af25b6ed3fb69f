"""What a program calls: ``ask``, ``row.agent`` and ``Agent``. No SQLAlchemy here."""
