"""Google Compute Engine persistent disks."""
