"""Each worker's PostgreSQL role. Row security policies in the migrations restrict a role to its own rows."""

from typing import Any

from psycopg.errors import InsufficientPrivilege
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import ProgrammingError

from evallanes.workspace.requests import RequestRejectedError

MAX_CONNECTIONS = 20


def create_role(connection: Connection, role: str, password: str) -> None:
    """Create `role`. Its `password` is hashed here, so the database never logs it."""
    driver: Any = connection.connection.driver_connection
    password_hash = driver.pgconn.encrypt_password(password.encode(), role.encode(), b"scram-sha-256").decode()
    database, schema = connection.exec_driver_sql(
        "SELECT quote_ident(current_database()), quote_ident(current_schema())"
    ).one()
    try:
        connection.exec_driver_sql(
            f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {MAX_CONNECTIONS} PASSWORD '{password_hash}'"
        )
    except ProgrammingError as error:
        if not isinstance(error.orig, InsufficientPrivilege):
            raise
        raise RequestRejectedError(
            "conflict", "To pair workers, the workspace's database role needs CREATEROLE."
        ) from None
    for statement in (
        f"GRANT {role} TO CURRENT_USER",  # So that the server can terminate its connections.
        f"ALTER ROLE {role} SET search_path = {schema}",
        f"GRANT CONNECT ON DATABASE {database} TO {role}",
        f"GRANT USAGE ON SCHEMA {schema} TO {role}",
        f"GRANT SELECT, UPDATE (machine, session, seen_at, offer) ON workers TO {role}",
        f"GRANT SELECT, UPDATE (state, reason, sequence, reported_at, snapshot, record) ON children TO {role}",
    ):
        connection.execute(text(statement))


def grant_queue_access(connection: Connection, role: str) -> None:
    """Grant `role` access to its queues' rows only: a worker's trigger would run with the server's privileges."""
    connection.exec_driver_sql(f"GRANT USAGE ON SCHEMA {role} TO {role}")
    connection.exec_driver_sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {role} TO {role}")
    connection.exec_driver_sql(f"REVOKE INSERT, UPDATE, DELETE ON {role}.dbos_migrations FROM {role}")


def disable_role(engine: Engine, role: str) -> None:
    """Disconnect `role` and revoke its privileges. It remains as NOLOGIN, which tells its worker to stop."""
    terminate_connections = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{role}'"
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in (
            terminate_connections,  # They may hold locks that the next statements need.
            f"ALTER ROLE {role} NOLOGIN",
            terminate_connections,
            f"REVOKE ALL ON workers, children FROM {role}",
            f"DROP SCHEMA IF EXISTS {role} CASCADE",
        ):
            connection.exec_driver_sql(statement)
