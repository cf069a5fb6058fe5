"""The formats that admins write: override rules, and the messages of a full node."""
