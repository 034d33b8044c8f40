"""The `lowtune` command."""
