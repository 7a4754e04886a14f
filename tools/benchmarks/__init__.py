"""Each piece of work, timed beside its baseline."""
