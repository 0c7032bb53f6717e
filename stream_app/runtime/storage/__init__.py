"""A model's tables, over the store's port."""
