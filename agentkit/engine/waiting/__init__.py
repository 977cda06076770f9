"""Sleeps, signals, children and steering: how a handler waits for them, and how it is suspended and woken."""
