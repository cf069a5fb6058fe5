"""Many nodes, pure: one snapshot of the cluster, and what follows from it."""
