"""A finished run as HTML."""
