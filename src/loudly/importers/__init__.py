"""Traces in any format, turned into events. `reading` is the way in, and `formats/` has the importers."""
