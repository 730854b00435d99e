"""What comes before a format is known: opening and unpacking a file, and cutting it into JSON values."""
