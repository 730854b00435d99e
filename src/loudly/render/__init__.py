"""Runs and findings as text. Nothing here opens a store or prints."""
