"""Where runs live: a folder or PostgreSQL, and the index that the two share."""
