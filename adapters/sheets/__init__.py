"""Reads pathology sheets and the masks that they name, and reads and writes tables."""
