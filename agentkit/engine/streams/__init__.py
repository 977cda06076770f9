"""Feeding committed events to the clients that wait for them."""
