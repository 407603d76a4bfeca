"""A scenario's tools: one executor per attempt, called in process or over MCP."""
