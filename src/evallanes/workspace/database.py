"""Connects to the workspace database (SQLite or PostgreSQL) and applies its migrations."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, Insert, Table, create_engine, event, literal_column, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.sql.elements import ColumnElement
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.util import CommandError

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project

SERVER_URL_VARIABLE = "EVALLANES_DATABASE_URL"
WORKER_URL_VARIABLE = "EVALLANES_WORKER_URL"
_NOW_SQL = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
}
# Without these, a connection to an unreachable host hangs for 15 minutes.
_LIBPQ_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}


def create_local_database(project: Project) -> str:
    """Create the SQLite file in the store directory of `project` if it is missing, and return its URL."""
    path = project.state_directory / "workspace.sqlite"
    project.state_directory.mkdir(exist_ok=True)
    (project.state_directory / ".gitignore").write_text("*\n")
    path.touch(mode=0o600)
    return URL.create("sqlite", database=str(path)).render_as_string()


def create_database_engine(url: str) -> Engine:
    """Return an engine for `url`. Raises `InputError` unless it is a SQLite or PostgreSQL URL."""
    try:
        parsed_url = make_url(url.strip())
    except ArgumentError, ValueError:
        parsed_url = URL.create("unknown")
    if parsed_url.drivername == "sqlite" and parsed_url.database:
        # The worker starts in another directory.
        absolute_url = parsed_url.set(database=str(Path(parsed_url.database).absolute()))
        engine = create_engine(absolute_url, connect_args={"timeout": 30}, hide_parameters=True)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if parsed_url.get_backend_name() not in ("postgres", "postgresql"):
        raise create_database_error(
            "the URL is not a PostgreSQL URL", "Use the form postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    options = {name: value for name, value in _LIBPQ_DEFAULTS.items() if name not in parsed_url.query}
    parsed_url = parsed_url.set(drivername="postgresql+psycopg")
    return create_engine(parsed_url, connect_args=options, pool_pre_ping=True, hide_parameters=True)


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = "IMMEDIATE"
    for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def is_postgres(engine: Engine | Connection) -> bool:
    """Return whether `engine` is connected to PostgreSQL."""
    return engine.dialect.name == "postgresql"


def build_now_expression(engine: Engine | Connection) -> ColumnElement[float]:
    """Return a SQL expression for the epoch time of `engine`'s database, since machines' clocks disagree."""
    return literal_column(_NOW_SQL[engine.dialect.name], Double())


def build_idempotent_insert(connection: Connection, table: Table) -> Insert:
    """Return an INSERT into `table` that does nothing if it violates a unique constraint."""
    statement: Insert = (postgresql if is_postgres(connection) else sqlite).insert(table).on_conflict_do_nothing()
    return statement


def migrate_database(engine: Engine) -> None:
    """Upgrade the database of `engine` to the latest revision. Raises `InputError`."""
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            # Serializes concurrent servers, and makes each revision atomic.
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(8)" if is_postgres(engine) else "BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError:
        raise create_database_error("the database was written by a newer evallanes", "Upgrade evallanes.") from None
    except DBAPIError as error:
        raise create_connection_error(error) from None


def create_connection_error(error: DBAPIError) -> InputError:
    """Convert the driver's `error` to an input error."""
    cause = str(error.orig).partition("\n")[0]
    return create_database_error(
        f"the database cannot be used: {cause}", "Check the URL, and that the database server is running."
    )


def create_database_error(message: str, hint: str) -> InputError:
    """Return an input error about the workspace database, with `message` and `hint`."""
    return InputError(Diagnostic(SourceLocation("the workspace's database"), message, hint))
