"""The published figures, from the JSON results."""
