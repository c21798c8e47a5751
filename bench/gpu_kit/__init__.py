"""Checks and timings for a machine with a GPU: pack.py makes the kit, and run.py runs it."""
