apiVersion: v2
name: volume-limits
description: Finds how many volumes each node can really attach, and makes the scheduler obey it
type: application
# `make manifest` sets both versions from pyproject.toml.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.28.0-0"
