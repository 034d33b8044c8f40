"""The same workers on a Ray cluster. Only `--ray` imports this."""
