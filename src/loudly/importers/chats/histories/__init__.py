"""The histories that frameworks save, and messages inside an envelope of no known format."""
