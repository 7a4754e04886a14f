"""The live links, OpenIGTLink and ZeroMQ, and what they share."""
