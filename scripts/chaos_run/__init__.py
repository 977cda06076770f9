"""Runs replicas under load and faults, then compares what clients and handlers saw with what is stored."""
