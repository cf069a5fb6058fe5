"""The value that each command shows."""
