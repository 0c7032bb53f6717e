"""Features from the past: what a row's key had done before it."""
