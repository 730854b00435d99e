"""The `same-result-loop` rule, in `rule`, and the parts that no other rule uses."""
