"""`evallanes regrade`: applies the current checks to stored transcripts."""
