"""Intake, restore, apply, commit and publish, against the protocols in `ports`."""
