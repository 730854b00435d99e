"""The shared store. Only this package needs psycopg."""
