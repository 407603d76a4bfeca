"""Configuration from the environment and `.env`."""

import os

from dotenv import load_dotenv

load_dotenv()

DATABASE_PATH = os.getenv("DATABASE_PATH", "support.db")
ORDERS_URL = os.getenv("ORDERS_URL", "http://127.0.0.1:9000")
ORDERS_API_KEY = os.environ["ORDERS_API_KEY"]
