"""What a worker does in the background: heartbeats, chores and measurements."""
