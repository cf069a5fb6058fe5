"""The `signature` driver, and the signatures of the platforms that it knows."""
