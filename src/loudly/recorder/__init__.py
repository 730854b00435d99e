"""A live run that any framework's adapter can drive. live_agent.py shows how."""
