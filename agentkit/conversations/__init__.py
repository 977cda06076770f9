"""The routes that the setting `conversations` turns on: sessions, their questions, memories and deletion."""
