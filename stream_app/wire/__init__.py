"""Events and stored state, to and from bytes."""
