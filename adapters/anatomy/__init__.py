"""Reads targets, lesions and the gland from the files that labs have."""
