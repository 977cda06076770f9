"""AG-UI 1.0, over HTTP and server-sent events. A thread is a session, and a run an invocation."""
