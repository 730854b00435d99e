"""Trips and chosen findings, to logging, Sentry, a webhook or a function."""
