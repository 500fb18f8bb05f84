"""When a person must take over, and what they are given."""
