"""Playing a recorded run again, with no model. Start at `replaying`."""
