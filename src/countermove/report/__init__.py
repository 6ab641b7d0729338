"""A result as a record, as tables and as a page."""
