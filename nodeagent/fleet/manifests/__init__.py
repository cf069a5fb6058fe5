"""What some manifests would do to a fleet, if they were applied."""
