"""Going on with a stopped or crashed run. Start at `resuming`."""
