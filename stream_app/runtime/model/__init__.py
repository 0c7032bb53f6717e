"""One served model, as a function of its journal records."""
