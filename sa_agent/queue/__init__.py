"""Turns that outlive a request: queued prompts, the work on them, and following a reply."""
