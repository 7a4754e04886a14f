"""Limits on input, set well above real use. Each is checked before anything large is allocated."""

MAX_FRAME_BYTES = 64 << 20
MAX_MESSAGE_BYTES = MAX_FRAME_BYTES + (2 << 20)
MAX_FRAME_SIDE = 16384
MAX_METADATA_BYTES = 1 << 20
"""Also a TRACKEDFRAME's XML, and a ZeroMQ header."""
MAX_RING_BYTES = 4 << 30
MAX_FRAME_RATE_HZ = 1000
MAX_TARGETS = 50
MAX_CORES = 200
"""In one case."""
MAX_BOLUSES = 8
"""The record keeps the newest so many for each target."""
MAX_CLIENTS = 32
"""For each listening link, and for the console."""
MAX_NAME_CHARS = 128
"""A device's or a target's."""
MAX_DEVICES = 64
"""Names beyond this many share one row of `health`."""
MAX_FILE_BYTES = 1 << 40
"""A scanner file's frames once decompressed, when they are read one at a time."""
MAX_LOADED_BYTES = 4 << 30
"""The same, for a format that can only be loaded whole."""
