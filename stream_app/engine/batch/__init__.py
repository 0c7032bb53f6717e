"""Selection on a whole table at once: revisiting, one streaming pass, or forward stepwise."""

from stream_app.engine.batch.selection import METHODS, Selection, select

__all__ = ["METHODS", "Selection", "select"]
