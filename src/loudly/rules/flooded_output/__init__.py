"""The `flooded-output` rule, in `rule`, and the parts that no other rule uses."""
