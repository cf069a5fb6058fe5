"""Saved objects: `dump` writes them, and --from reads them in the place of a cluster."""
