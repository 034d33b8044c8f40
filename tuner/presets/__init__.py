"""Tuned settings as YAML files, and their use in a running program."""
