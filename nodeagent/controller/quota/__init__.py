"""Slot quota for namespaces, and budgets for projects."""
