"""Each report as text for a terminal, in a module named after it."""
