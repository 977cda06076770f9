"""Runs attempts and feeds their events to readers. Knows no HTTP and no SQL text."""
