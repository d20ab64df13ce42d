"""Pure JAX building blocks that know nothing of statistics."""
