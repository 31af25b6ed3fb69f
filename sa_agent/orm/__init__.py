"""The ORM side: declaring an agent, and a mapped row as the repository of its conversation."""
