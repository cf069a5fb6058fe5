"""Evicts the pods that a full node has left stuck, so that they cannot come back."""
