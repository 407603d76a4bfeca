"""The reference agent: a standalone program that imports nothing from evallanes and runs in any sandbox."""
