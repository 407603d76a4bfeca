"""Custom runners: `command` agents that orchestrate several sessions and deliver their work as commits."""
