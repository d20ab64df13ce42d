"""The peers. Each function imports and converts, untimed, and returns the call to be timed."""
