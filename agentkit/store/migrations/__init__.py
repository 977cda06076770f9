"""Checking a schema, and bringing it up to date."""
