"""The live contrast stream: the states of a bolus, and the buffers around the steps of `models.dce`."""
