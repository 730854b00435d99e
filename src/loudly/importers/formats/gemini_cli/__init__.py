"""Gemini CLI: the chats that it keeps, and what it prints with `--output-format`."""
