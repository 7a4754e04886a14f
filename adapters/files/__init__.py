"""Reads scanner files and recordings, frame by frame, as events for the engine.

`source.open_source` is the entry point. `formats` picks the module that reads a file's format, and that
module describes the file as a `clip.Clip`. `settings` and `timing` then combine what the file states with
what the site file states. To add a format, write a module with `read_clip(path)` and list it in `formats`.
"""
