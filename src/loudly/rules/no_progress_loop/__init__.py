"""The `no-progress-loop` rule, in `rule`, and the parts that no other rule uses."""
