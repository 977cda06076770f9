"""What an agent remembers: the transcripts of its sessions, and long-term memory for each actor."""
