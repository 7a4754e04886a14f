"""Limits on input, set well above real use. Each is checked before anything large is allocated."""

MAX_FRAME_BYTES = 64 << 20
MAX_MESSAGE_BYTES = MAX_FRAME_BYTES + (2 << 20)
MAX_FRAME_SIDE = 16384
MAX_METADATA_BYTES = 1 << 20
"""The most metadata in one message. It also limits a TRACKEDFRAME's XML, and a ZeroMQ header."""
MAX_RING_BYTES = 4 << 30
MAX_FRAME_RATE_HZ = 1000
MAX_TARGETS = 50
MAX_TRIANGLES = 250_000
"""The most triangles of the gland, and of all the lesions together."""
MAX_CORES = 200
"""The most cores in one case."""
MAX_BOLUSES = 8
"""The record of findings keeps this many boluses for each target, and drops the oldest."""
MAX_CLIENTS = 32
"""The most peers of each listening link, and viewers of the console."""
MAX_NAME_CHARS = 128
"""The longest name of a device or a target."""
MAX_DEVICES = 64
"""Names beyond this many share one row of `health`."""
MAX_STREAMED_BYTES = 1 << 40
"""The most that a scanner file's frames may decompress to, when they are read one at a time."""
MAX_LOADED_BYTES = 4 << 30
"""The most that they may decompress to, in a format that can only be loaded whole."""
