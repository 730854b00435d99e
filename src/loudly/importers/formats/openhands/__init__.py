"""OpenHands: its events, and its logs of model calls."""
