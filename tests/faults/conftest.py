from faults.recorders import record  # noqa: F401
