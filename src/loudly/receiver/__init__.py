"""Takes spans over OTLP/HTTP, and makes runs of them."""
