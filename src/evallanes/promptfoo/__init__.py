"""`evallanes import promptfoo`: translates a promptfoo config to ordinary suite files, without running its code."""
