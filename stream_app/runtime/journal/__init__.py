"""A journal partition: applying its records, publishing, auditing, and imports."""
