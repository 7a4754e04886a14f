"""OpenIGTLink, as PLUS and 3D Slicer speak it."""
