"""Carrying out calls: gates before them, the ledger around them, and what people decide after."""
