"""The `sandbox-rejection` rule, in `rule`, and the parts that no other rule uses."""
