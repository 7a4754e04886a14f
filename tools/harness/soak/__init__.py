"""A clinic day of procedures and faults against the real service."""
