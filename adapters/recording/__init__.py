"""Recordings: one MCAP file for each case."""
