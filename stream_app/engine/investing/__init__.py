"""Who pays for a test, and what becomes of a candidate that passes."""
