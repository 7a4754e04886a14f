"""Runs a sheet's files through the engine, and writes what it measured as tables. Start with `tables.py`."""
