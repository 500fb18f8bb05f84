"""One model step from start to finish, and the drivers that carry it out.

Each flow is a generator that yields what it has to wait for. The sync and async drivers differ only in how they
wait, so every rule is written once.
"""
