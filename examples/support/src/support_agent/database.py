"""Support tickets, in SQLite."""

import sqlite3
from contextlib import closing

from .settings import DATABASE_PATH

SCHEMA = "CREATE TABLE IF NOT EXISTS tickets (id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL, summary TEXT NOT NULL)"


def connect_database() -> sqlite3.Connection:
    connection = sqlite3.connect(DATABASE_PATH, autocommit=True)
    connection.execute(SCHEMA)
    return connection


def insert_ticket(order_id: int, summary: str) -> int:
    with closing(connect_database()) as connection:
        query = "INSERT INTO tickets (order_id, summary) VALUES (?, ?) RETURNING id"
        [(ticket_id,)] = connection.execute(query, (order_id, summary))
        return ticket_id


def delete_tickets() -> None:
    with closing(connect_database()) as connection:
        connection.execute("DELETE FROM tickets")
