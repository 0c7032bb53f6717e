"""The compiled kernel, if the install could build it. Its callers use NumPy where it could not."""

try:
    from stream_app.engine import _kernel as kernel
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True

__all__ = ["AVAILABLE", "kernel"]
