"""What happens to a feature after its acceptance: confirmation, retirement, and drift."""
