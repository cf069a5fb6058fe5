"""What needs a person. `kinds` lists the kinds, and each subject has a module that finds its own."""
