"""Whether a candidate adds to a fit: the test, its guard, and standard errors."""
