"""The typed snapshot of a cluster, and what takes each node's slots."""
