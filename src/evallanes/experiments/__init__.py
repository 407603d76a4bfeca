"""`evallanes experiment`: compares a baseline and a challenger task by task, with early stopping."""
