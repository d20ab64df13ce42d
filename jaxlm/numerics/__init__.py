"""Building blocks that know nothing of statistics. Most work alike on NumPy's arrays and on JAX's."""
