"""The first schema."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Integer, LargeBinary, String, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create all tables and, on PostgreSQL, the row security policies."""
    _create_history_tables()
    _create_worker_tables()
    if op.get_bind().dialect.name == "postgresql":
        # The tables' owner is exempt. A worker's role sees its own rows only, and none once it is revoked.
        for table, condition in (
            ("workers", "id = current_user AND revoked_at IS NULL"),
            ("children", "worker_id IN (SELECT id FROM workers)"),
        ):
            op.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
            op.execute(f"CREATE POLICY own_rows ON {table} USING ({condition})")


def _create_history_tables() -> None:
    op.create_table(
        "tokens",
        Column("id", String(32), primary_key=True),
        Column("digest", String(64), nullable=False, unique=True),
        Column("kind", String(16), nullable=False),
        Column("name", String(100), nullable=False),
        Column("scope", String(16), nullable=False),
        Column("parent_id", String(32), index=True),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double),
    )
    op.create_table(
        "runs",
        Column("number", Integer, primary_key=True),
        Column("digest", String(64), nullable=False, unique=True),
        Column("evaluation_id", String(64), unique=True),
        Column("series", String(64), nullable=False),
        Column("status", String(16), nullable=False),
        Column("headline", Text, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_index("runs_by_series", "runs", ["series", "number"])
    op.create_table(
        "publications",
        Column("id", String(32), primary_key=True),
        Column("digest", String(64), nullable=False, unique=True),
        Column("run_number", Integer, ForeignKey("runs.number"), nullable=False, index=True),
        Column("created_at", Double, nullable=False),
        Column("revoked_at", Double),
        Column("pages", LargeBinary, nullable=False),
    )


def _create_worker_tables() -> None:
    op.create_table(
        "workers",
        Column("id", String(64), primary_key=True),
        Column("name", String(100), nullable=False),
        Column("paired_at", Double, nullable=False),
        Column("revoked_at", Double),
        Column("machine", String(32)),
        Column("session", String(32)),
        Column("seen_at", Double),
        Column("offer", Text),
    )
    op.create_table(
        "evaluations",
        Column("id", String(64), primary_key=True),
        Column("number", Integer, unique=True),
        Column("kind", String(16), nullable=False),
        Column("worker_id", String(64), ForeignKey("workers.id"), nullable=False),
        Column("request", Text, nullable=False),
        Column("cap_usd", Double, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("ended_at", Double, index=True),
        Column("state", String(16)),
        Column("run_number", Integer, ForeignKey("runs.number")),
    )
    op.create_table(
        "children",
        Column("evaluation_id", String(64), ForeignKey("evaluations.id"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("worker_id", String(64), ForeignKey("workers.id"), nullable=False),
        Column("kind", String(16), nullable=False),
        Column("name", String(200)),
        Column("planned", Integer, nullable=False),
        Column("cancelled_at", Double),
        Column("state", String(16), nullable=False),
        Column("reason", String(32)),
        Column("sequence", Integer, nullable=False),
        Column("reported_at", Double),
        Column("snapshot", Text),
        Column("record", LargeBinary),
    )
