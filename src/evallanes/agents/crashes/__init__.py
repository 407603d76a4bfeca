"""Reduces an exception in the user's code to what may be published.

Any part of a traceback may be model text: an agent can create classes, write files and print what it likes. So a
name is published only if the language, an installed library or a file that predates the run declares it.
"""
