"""Window, fit, tests and wealth rules: NumPy and SciPy, with no I/O and no clock."""
