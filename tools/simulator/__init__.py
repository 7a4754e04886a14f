"""A phantom that stands in for the scanner. Accuracy on it is no clinical evidence."""
