"""The routes under /api/. The page routes call the same functions."""
