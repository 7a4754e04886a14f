"""Simulated scanners and patients, for the demo and the tests. Accuracy on them is no clinical evidence."""
