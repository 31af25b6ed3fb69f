"""The queries behind ``sees`` and ``reads``, and the recorder of a tool's writes."""
