"""Reads and writes Kubernetes objects, as plain dicts."""
