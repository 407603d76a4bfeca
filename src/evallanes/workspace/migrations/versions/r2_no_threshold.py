"""Replaces `pass` with `no_threshold` in the stored headline of each live run that had no threshold."""

import gzip
import json

from alembic import op
from sqlalchemy import column, select, table, update

from evallanes.results.run import RunSummary
from evallanes.store.database import deserialize_json

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Recompute the verdict of each passing live run from its stored record."""
    connection = op.get_bind()
    runs = table("runs", column("number"), column("series"), column("headline"), column("record"))
    for number, text in connection.execute(
        select(runs.c.number, runs.c.headline).where(runs.c.series.like("%live"))
    ).all():
        if (headline := json.loads(text))["verdict"] == "pass":
            record = connection.scalars(select(runs.c.record).where(runs.c.number == number)).one()
            run = deserialize_json(RunSummary, json.dumps(json.loads(gzip.decompress(record))["run"]))
            headline["verdict"] = run.effective_verdict
            connection.execute(update(runs).where(runs.c.number == number).values(headline=json.dumps(headline)))
