"""One node, pure: from what the drivers found to its limits, their enforcement and the stored report."""
