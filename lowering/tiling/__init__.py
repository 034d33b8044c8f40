"""Proves that a kernel's result does not depend on a tile's length, or on the order of its programs."""
