"""Shows a recording in the console, as the room saw it at any moment."""
