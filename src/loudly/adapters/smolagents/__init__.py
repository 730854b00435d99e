"""The adapter for smolagents, and the only code that imports it."""
