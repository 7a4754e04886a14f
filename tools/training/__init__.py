"""Takes a pathology sheet to a model and an estimate of its accuracy. Start with `trainer.py`."""
