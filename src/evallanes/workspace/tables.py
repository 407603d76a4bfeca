"""The workspace's tables. A change here needs a revision in migrations/. Times are seconds since the epoch."""

from sqlalchemy import (
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

metadata = MetaData()

workers = Table(
    "workers",
    metadata,
    Column("id", String(64), primary_key=True),  # On PostgreSQL, also the name of its role and of its queue's schema.
    Column("name", String(100), nullable=False),
    Column("paired_at", Double, nullable=False),
    Column("revoked_at", Double),
    # The worker writes the columns below.
    Column("machine", String(32)),
    Column("session", String(32)),
    Column("seen_at", Double),
    Column("offer", Text),
)

evaluations = Table(
    "evaluations",
    metadata,
    Column("id", String(64), primary_key=True),  # The request id.
    Column("number", Integer, unique=True),  # Null for a check.
    Column("kind", String(16), nullable=False),
    Column("worker_id", String(64), ForeignKey("workers.id"), nullable=False),
    Column("request", Text, nullable=False),
    Column("cap_usd", Double, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    Column("state", String(16)),  # Null until the evaluation is finalized.
    Column("run_number", Integer, ForeignKey("runs.number")),
)

children = Table(
    "children",
    metadata,
    Column("evaluation_id", String(64), ForeignKey("evaluations.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("worker_id", String(64), ForeignKey("workers.id"), nullable=False),
    Column("kind", String(16), nullable=False),
    Column("name", String(200)),
    Column("planned", Integer, nullable=False),
    Column("cancelled_at", Double),
    # The worker writes the columns below.
    Column("state", String(16), nullable=False),
    Column("reason", String(32)),
    Column("sequence", Integer, nullable=False),
    Column("reported_at", Double),
    Column("snapshot", Text),
    Column("record", LargeBinary),
)

tokens = Table(  # API tokens, browser sessions and one-time sign-in links.
    "tokens",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("kind", String(16), nullable=False),
    Column("name", String(100), nullable=False),
    Column("scope", String(16), nullable=False),
    Column("parent_id", String(32), index=True),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
)

form_submissions = Table(  # The recent submissions of forms that create a secret.
    "form_submissions",
    metadata,
    Column("digest", String(64), primary_key=True),  # Of the form's name and values.
    Column("token_id", String(32), ForeignKey("tokens.id", ondelete="CASCADE"), nullable=False),
    Column("credential_id", String(32), nullable=False),
    Column("salt", String(64), nullable=False),
    Column("expires_at", Double, nullable=False),
)

runs = Table(  # The history: merged evaluations, finished samplings and uploads.
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("evaluation_id", String(64), unique=True),
    Column("series", String(64), nullable=False),
    Column("status", String(16), nullable=False),
    Column("headline", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("runs_by_series", "series", "number"),
)

publications = Table(
    "publications",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("run_number", Integer, ForeignKey("runs.number"), nullable=False, index=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("pages", LargeBinary, nullable=False),
)
