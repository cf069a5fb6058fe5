"""What Karpenter is told of the slots of a node that does not exist yet: overlays, and requests on pods."""
