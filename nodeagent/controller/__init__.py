"""The optional Deployment: a manager, and the features that register with it."""
