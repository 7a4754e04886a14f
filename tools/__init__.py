"""The commands, and the wiring that they share."""
