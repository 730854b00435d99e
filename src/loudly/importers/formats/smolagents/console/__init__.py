"""What smolagents prints, from rows of text to runs and steps, for the importers of logs and notebooks."""
