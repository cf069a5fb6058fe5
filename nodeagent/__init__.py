"""Finds a node's volume attach limits and makes the scheduler obey them."""
