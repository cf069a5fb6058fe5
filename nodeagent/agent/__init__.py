"""The process that runs on every node."""
