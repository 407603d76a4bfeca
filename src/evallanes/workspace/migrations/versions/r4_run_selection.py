"""Adds each stored run's selection, regrade status and exit code to its headline."""

import gzip
import json

from alembic import op
from sqlalchemy import column, select, table, update

revision = "4"
down_revision = "3"


def upgrade() -> None:
    """Copy the values from each run's record."""
    connection = op.get_bind()
    runs = table("runs", column("number"), column("evaluation_id"), column("headline"), column("record"))
    for number, evaluation_id, text in connection.execute(select(*runs.c["number", "evaluation_id", "headline"])).all():
        record = json.loads(gzip.decompress(connection.scalars(select(runs.c.record).filter_by(number=number)).one()))
        summary = record.get("run", record)
        headline = json.loads(text) | {"exit_code": summary.get("exit_code")}
        if summary.get("regraded_from"):
            headline["regraded_from"] = 0
        if selection := summary.get("bundle", {}).get("the selection"):
            headline["selection"] = selection.replace("subset", "evaluation") if evaluation_id else selection
        connection.execute(update(runs).where(runs.c.number == number).values(headline=json.dumps(headline)))
