"""What runs in the sandbox's own processes. Start at `main`."""
