"""What everything else builds on: names, keys, quantities, text and back-off."""
