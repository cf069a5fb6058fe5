"""The optional Deployment: webhooks and quota."""
