"""What a coding run did and said: its commands, their verdicts, its edits of tests and its report."""
