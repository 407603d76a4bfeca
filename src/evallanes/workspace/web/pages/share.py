"""The Share page, and the published reports that need no sign-in."""

from fastapi import APIRouter, Request, Response

from evallanes.workspace.web.api import sharing as api
from evallanes.workspace.web.auth import PUBLISHED_PATH
from evallanes.workspace.web.dependencies import BaseUrl, Context, FormId, Id, RunNumber, Submissions
from evallanes.workspace.web.reports import serve_report_file
from evallanes.workspace.web.templating import redirect_to, render_page

router = APIRouter()


@router.get("/runs/{number}/share")
def show_share_page(
    request: Request,
    context: Context,
    submissions: Submissions,
    base_url: BaseUrl,
    number: RunNumber,
    created: str = "",
) -> Response:
    """List the links of run `number`, with the URL of `created` if this session has just published it."""
    run, links = context.reports.get_run(number), context.publications.list_publications(number)
    secrets = submissions.load_secrets()
    secret = secrets.get(created) if any(link.id == created for link in links) else None
    new_url = secret and api.format_published_url(base_url, secret)
    return render_page(request, "share.html", run=run, links=links, secrets=secrets, new_url=new_url, base_url=base_url)


@router.post("/runs/{number}/share")
def share_report(context: Context, submissions: Submissions, number: RunNumber, form_id: FormId = "") -> Response:
    """Publish the report of run `number` once per `form_id`, and redirect to its link."""
    credential = submissions.reserve_credential("publication", form_id, number)
    context.publications.publish_report(number, context.reports.build_snapshot(number), credential)
    return redirect_to(f"/runs/{number}/share?created={credential.id}")


@router.post("/publications/{publication_id}/revoke")
def unpublish_report(context: Context, publication_id: Id) -> Response:
    """Revoke `publication_id`."""
    return redirect_to(f"/runs/{api.revoke_publication(context, publication_id).run_number}/share")


@router.get("/runs/{number}")
@router.get(PUBLISHED_PATH + "/{secret}")
def redirect_with_slash(request: Request) -> Response:
    """Redirect by path only: behind a proxy, an absolute URL could send the secret over plain HTTP."""
    return redirect_to(request.scope["path"] + "/")


@router.get(PUBLISHED_PATH + "/{secret}/{name:path}")
def show_published_report(context: Context, secret: str, name: str) -> Response:
    """Serve file `name` from the report published under `secret`."""
    return serve_report_file(context.publications.open_archive(secret), name)
