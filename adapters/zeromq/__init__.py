"""The ZeroMQ link."""
