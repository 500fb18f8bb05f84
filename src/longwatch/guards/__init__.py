"""The gates and the ledger around tools that someone else's loop calls."""
