"""Processes that compile and run candidates, and that can be killed without harm."""
