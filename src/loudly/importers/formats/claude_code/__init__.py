"""Claude Code: the transcripts that it keeps, and what it prints with `--output-format`."""
