"""The live page that the service serves."""
