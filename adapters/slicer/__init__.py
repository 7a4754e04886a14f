"""The script that runs inside 3D Slicer."""
