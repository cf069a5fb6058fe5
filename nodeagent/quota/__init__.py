"""Quota, pure: budgets, the tally of slots, and the verdict on a pod."""
