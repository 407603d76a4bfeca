"""API routes that publish reports and revoke their links."""

from dataclasses import asdict, dataclass
from typing import Annotated

from fastapi import APIRouter, Query

from evallanes.workspace.credentials import Credential
from evallanes.workspace.web.auth import PUBLISHED_PATH
from evallanes.workspace.web.dependencies import MAX_RUN_NUMBER, BaseUrl, Context, Id, RunNumber
from evallanes.workspace.web.publications import Publication

router = APIRouter(tags=["publishing"])


@dataclass(frozen=True, slots=True)
class NewPublication(Publication):
    """A publication that was just created, with its link."""

    url: str
    """Shown only once. Anyone with this URL can read the report."""


@router.post("/runs/{number}/publications", status_code=201)
def publish_report(context: Context, base_url: BaseUrl, number: RunNumber) -> NewPublication:
    """Publish a snapshot of the report of run `number`, without any data from other runs."""
    credential = Credential()
    publication = context.publications.publish_report(number, context.reports.build_snapshot(number), credential)
    return NewPublication(**asdict(publication), url=format_published_url(base_url, credential.secret))


def format_published_url(base_url: str, secret: str) -> str:
    """Return the link, under `base_url`, of the publication with `secret`."""
    return f"{base_url}{PUBLISHED_PATH}/{secret}/"


@router.get("/publications")
def list_publications(
    context: Context, run: Annotated[int | None, Query(ge=1, le=MAX_RUN_NUMBER)] = None
) -> list[Publication]:
    """List the active publications, or all publications of `run`, including revoked ones."""
    return context.publications.list_publications(run)


@router.post("/publications/{publication_id}/revoke")
def revoke_publication(context: Context, publication_id: Id) -> Publication:
    """Revoke `publication_id` and delete its pages."""
    return context.publications.revoke_publication(publication_id)
