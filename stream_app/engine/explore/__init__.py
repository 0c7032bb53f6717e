"""Inventing features from a table's own columns, and testing them at a price."""

from stream_app.engine.explore.exploration import Exploration, explore

__all__ = ["Exploration", "explore"]
