"""Stand-ins for the vendors' libraries and for torch's view of a GPU. Each says what it was built from."""
