"""One turn, on Pydantic AI's agent graph. Imported at the first turn, since that takes seconds."""
