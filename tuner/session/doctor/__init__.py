"""Checks that a machine can do all that lowtune needs, and gives the cure where it cannot."""
