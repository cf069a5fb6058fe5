"""The format of override rules."""
