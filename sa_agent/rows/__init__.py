"""What an agent knows of its row: ``sees``, ``reads``, ``audit`` and ``preview``."""
