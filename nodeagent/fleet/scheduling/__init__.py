"""A model of the scheduler: which nodes would take a pod, and why none would."""
