"""The real learning and rescue logic on a passed-in clock, inside a model of Kubernetes and of a cloud."""
