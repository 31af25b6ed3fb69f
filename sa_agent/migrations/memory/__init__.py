"""The operations that make and drop the tables of facts and recall, and their search indexes."""
