"""From the sources that people name to runs, and on to their reports."""
