"""What any transport may ask of the engine. It knows no HTTP framework, and refuses with `AgentError`."""
