"""The queue's table and its statements."""
