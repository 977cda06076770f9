"""The checks of `agentkit doctor`. None of them changes anything."""
