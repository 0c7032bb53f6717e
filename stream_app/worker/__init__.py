"""The Faust worker that runs intake and selection."""
