"""Checks and times candidates on copies of a capture's arguments. It runs in the device worker."""
