"""Every way in and out: bytes to events, and results to bytes."""
