"""The built-in checks, one module per family, and the code that loads and scores them."""
