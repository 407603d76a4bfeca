"""Adds the table that makes forms idempotent."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, String

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Create `form_submissions`. Workers' roles get no privilege on it."""
    op.create_table(
        "form_submissions",
        Column("digest", String(64), primary_key=True),
        Column("token_id", String(32), ForeignKey("tokens.id", ondelete="CASCADE"), nullable=False),
        Column("credential_id", String(32), nullable=False),
        Column("salt", String(64), nullable=False),
        Column("expires_at", Double, nullable=False),
    )
