"""The entry point of `python -m evallanes`."""

from evallanes.cli.main import main

main()
