"""From the caller's data and options to a checked `Problem`. Nothing here fits."""
