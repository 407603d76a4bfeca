"""The twelve bundled workflows, their task tracker and the reference agent. The engine imports none of them.

These files are hashed into users' bundle ids, so any edit, even to a comment, changes those ids. An edit to `tracker/`
also prevents regrading stored runs of the workflows.
"""
