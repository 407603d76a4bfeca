"""Calls a judge model through the gateway. All of its output is private, because it may quote an answer."""
