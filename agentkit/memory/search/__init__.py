"""Finds an actor's memories by their words and, with an embedding function, by their meaning."""
