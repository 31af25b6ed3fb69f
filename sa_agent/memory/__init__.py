"""Facts and recall: their rules, ranking and tools here, and their tables in ``sql``."""
