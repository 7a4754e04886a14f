"""Reads scanner files and recordings, frame by frame, as events for the engine.

`source.open_source` is the entry point. `formats` picks the module that reads a file's format, and that
module describes the file as a `clip.Clip`. `parts` joins the clips of a scan that has several files.
`settings`, `timing`, `levels` and `rf_layout` then combine what the file states with what the site file
states. To add a format, write a module with `read_clip(path, settings)` and list it in `formats`.
"""
