"""jaxlm beside its peers. README.md in this folder gives the commands and the method."""
