"""Multiparametric contrast ultrasound: curves, their parameters and the classifier."""
