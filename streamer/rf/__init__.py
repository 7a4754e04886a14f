"""The RF stream: frames to holds, holds to grades and maps."""
