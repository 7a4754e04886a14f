"""The contrast stream: frames to boluses, boluses to readings and maps."""
