"""What several rules share: readers of code and of English, bounded histories, and base classes."""
