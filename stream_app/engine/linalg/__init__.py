"""Linear algebra on plain arrays. It knows nothing of features or tests."""
