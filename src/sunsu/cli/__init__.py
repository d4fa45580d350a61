"""The `sunsu` command."""
