"""From the caller's arrays and options to a checked task, and from there to a solution."""
