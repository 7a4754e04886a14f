"""Events in, results out. Nothing here opens a socket or a file."""
