"""Coding agents: real programs, configured to call the gateway, whose events are verified against its log."""
