"""The reference agent's command line."""

import argparse
import asyncio

from .faulty_variants import FAULTY_VARIANTS
from .model import Model
from .server import Server
from .session import Session


def main() -> None:
    """Parse the arguments, and serve ACP on stdin and stdout."""
    parser = argparse.ArgumentParser("evallanes:reference", description="An agent that serves ACP on stdio.")
    parser.add_argument(
        "--flaw", choices=FAULTY_VARIANTS, metavar="NAME", help=f"use a faulty variant: {', '.join(FAULTY_VARIANTS)}"
    )
    parser.add_argument(
        "--patience", type=float, default=120, metavar="SECONDS", help="the read timeout of a model call (120)"
    )
    options = parser.parse_args()
    model_type, session_type = Model, Session
    if variant := FAULTY_VARIANTS.get(options.flaw):
        if issubclass(variant, Model):
            model_type = variant
        else:
            session_type = variant
    asyncio.run(Server(model_type(options.patience), session_type).serve())
