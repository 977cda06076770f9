"""An application's agents: its own handlers, the named ones, and the built-in ones that report an invocation's end."""
