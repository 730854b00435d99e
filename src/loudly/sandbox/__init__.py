"""Runs code on real CPython in a confined worker. Knows nothing of traces or smolagents.

The modules here run in the host, which trusts nothing that the worker sends: start at `box`. Those of
`worker/` run beside the generated code. Both sides use `wire`, `refusals`, `tool_errors` and `tracebacks`.
"""
