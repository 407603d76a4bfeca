"""`evallanes sample`: scores logged production interactions, without running an agent."""
