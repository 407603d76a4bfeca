"""Alembic's entry point. Uses the connection that `database.migrate_database` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
