"""Starting attempts, running their handlers and storing what they write."""
