"""What runs in the environment's own Python: the standard library only, and Python 3.6 syntax.

    tfpkg -> keeper -> server -> one worker per job

The keeper runs no foreign code, so it is always there to clean up. The server imports the
framework once. Each worker is a fork of it, and may die in any way.
"""
