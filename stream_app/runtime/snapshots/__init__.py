"""Copies of a partition's stored state in a compacted topic."""
