"""The scheduler's filters whose answer depends on the other pods, a module each."""
