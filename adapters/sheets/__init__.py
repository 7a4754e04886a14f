"""Pathology sheets, their masks, and tables in general."""
