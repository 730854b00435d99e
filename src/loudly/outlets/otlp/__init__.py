"""Runs as spans, to an OTLP endpoint."""
