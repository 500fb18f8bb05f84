"""The engine under someone else's loop, as SDK middleware."""
