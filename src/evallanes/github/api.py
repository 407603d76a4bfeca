"""Creates or updates the report's comment on a pull request through GitHub's REST API."""

import time
from collections.abc import Iterator
from typing import Any

import requests

_ACTIONS_BOT = "github-actions[bot]"
_MAX_ATTEMPTS = 4
_MAX_TOTAL_DELAY_SECONDS = 150
_MAX_PAGES = 100
_PAGE_SIZE = 100


class CommentError(Exception):
    """The comment was not posted. The message is safe to log: it has nothing from the server but the status."""


class CommentForbiddenError(CommentError):
    """The token has no permission for the request."""


class _TransientError(CommentError):
    """A failure that can be retried, after `delay_seconds` if GitHub specified a delay."""

    def __init__(self, message: str, delay_seconds: float | None = None) -> None:
        super().__init__(message)
        self.delay_seconds = delay_seconds


class PullRequestClient:
    """A client for the comments of pull request `number` in `repository`."""

    def __init__(self, api_url: str, token: str, repository: str, number: int) -> None:
        self._api_url = api_url.rstrip("/")
        self._repository_path = f"/repos/{repository}"
        self._number = number
        self._token = token

    def upsert_comment(self, marker: str, body: str, commit: str | None) -> bool:
        """Set this account's comment that starts with `marker` to `body`, creating it if necessary.

        Returns False without posting if `commit` is no longer the head. Each retry lists the comments again, so a lost
        response does not cause a duplicate comment.
        """
        total_delay_seconds, attempt_count = 0.0, 0
        while True:
            try:
                with requests.Session() as session:
                    return self._try_upsert_comment(session, marker, body, commit)
            except _TransientError as error:
                delay_seconds = 2**attempt_count if error.delay_seconds is None else error.delay_seconds
                total_delay_seconds, attempt_count = total_delay_seconds + delay_seconds, attempt_count + 1
                if attempt_count == _MAX_ATTEMPTS or total_delay_seconds > _MAX_TOTAL_DELAY_SECONDS:
                    raise
                time.sleep(delay_seconds)
            except LookupError, TypeError, AttributeError, ValueError:
                raise CommentError("GitHub's response has an unexpected format") from None

    def _try_upsert_comment(self, session: requests.Session, marker: str, body: str, commit: str | None) -> bool:
        if (
            commit
            and self._request_json(session, "GET", f"{self._repository_path}/pulls/{self._number}")["head"]["sha"]
            != commit
        ):
            return False
        try:
            account = self._request_json(session, "GET", "/user")["login"]
        except CommentForbiddenError:  # A workflow's GITHUB_TOKEN has no access to /user.
            account = _ACTIONS_BOT
        comments_path = f"{self._repository_path}/issues/{self._number}/comments"
        for comment in self._iter_items(session, comments_path):
            if (comment["user"] or {}).get("login") == account and (comment["body"] or "").startswith(marker):
                self._request_json(
                    session, "PATCH", f"{self._repository_path}/issues/comments/{comment['id']:d}", {"body": body}
                )
                return True
        self._request_json(session, "POST", comments_path, {"body": body})
        return True

    def _iter_items(self, session: requests.Session, path: str) -> Iterator[Any]:
        """Build each page's URL locally, so that the token is never sent to a URL from a response."""
        for page in range(1, _MAX_PAGES + 1):
            response = self._send_request(session, "GET", f"{path}?per_page={_PAGE_SIZE}&page={page}", None)
            yield from response.json()
            if "next" not in response.links:
                return
        raise CommentError(f"the pull request has over {_MAX_PAGES * _PAGE_SIZE:,} comments")

    def _request_json(self, session: requests.Session, method: str, path: str, body: object = None) -> Any:
        return self._send_request(session, method, path, body).json()

    def _send_request(self, session: requests.Session, method: str, path: str, body: Any) -> requests.Response:
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        try:
            response = session.request(
                method, self._api_url + path, json=body, headers=headers, auth=self._add_authorization, timeout=30
            )
        except requests.RequestException as error:
            raise _TransientError(f"GitHub could not be reached ({type(error).__name__})") from None
        status = response.status_code
        if status in (403, 429) and (delay_seconds := _get_rate_limit_delay(response)) is not None:
            raise _TransientError("GitHub's rate limit was reached", delay_seconds)
        if status == 403:
            raise CommentForbiddenError("the token has no permission to comment")
        if status >= 300:
            raise (_TransientError if status >= 500 else CommentError)(f"GitHub returned HTTP {status}")
        return response

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Passed as `auth`, because the runner's .netrc would override a plain header."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _get_rate_limit_delay(response: requests.Response) -> float | None:
    """Return the seconds to wait, in GitHub's documented order of precedence, or None if this is no rate limit."""
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(int(headers["x-ratelimit-reset"]) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None
