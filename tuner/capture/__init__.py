"""Saves the launches of an unmodified program, and loads them again."""
