"""What `sonograde analyze` writes and prints."""
