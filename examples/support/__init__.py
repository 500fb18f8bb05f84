"""A retail support agent. See README.md."""
