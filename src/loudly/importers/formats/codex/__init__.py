"""Codex: the rollouts that it keeps, and what `codex exec --json` prints."""
