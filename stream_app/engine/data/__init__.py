"""What a model is given: rows, candidates, and the features that they become."""
