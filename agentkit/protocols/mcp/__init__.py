"""The Model Context Protocol over streamable HTTP, in which each public agent is a tool."""
