"""Scanner files, read frame by frame."""
