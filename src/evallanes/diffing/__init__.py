"""`evallanes diff`: compares the behavior in the recordings at a git ref with that in the working tree."""
