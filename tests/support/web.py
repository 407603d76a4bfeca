"""`evallanes serve` in a project, and a client of it."""

import os
import re
import time
from contextlib import contextmanager
from functools import cached_property

import requests
from support.project import Project, wait_until
from support.provider import MockProvider


class Client(requests.Session):
    """A session that accepts URL paths, does not follow redirects and ignores proxy environment variables."""

    def __init__(self, address, token=None):
        super().__init__()
        self.address, self.trust_env = address, False
        # The server closes a connection after 5 idle seconds, which races with a request that reuses it.
        self.headers["Connection"] = "close"
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, url, **kwargs):
        return super().request(
            method, self.address + url.removeprefix(self.address), **kwargs | {"allow_redirects": False}
        )


class Server:
    def __init__(self, project, *arguments, env=None):
        self.project = project
        self.process = project.start("serve", "--port", "0", *arguments, env=env)
        lines = "".join(self.process.stdout.readline() for _ in range(3))
        match = re.search(r"(http://[\d.:]+).*\n\n +(\S+token=\S+)", lines)
        assert match, self.process.stderr.read()
        self.address, self.link = match.groups()

    @cached_property
    def token(self):
        """An API token with the `run` scope. Creating it consumes the single-use sign-in link."""
        (session,) = self.create_client().post("/sign-in", data={"token": self.link}).cookies.values()
        return self.create_token("run", client=self.create_client(session))["secret"]

    @cached_property
    def api(self):
        return self.create_client(self.token)

    def create_client(self, token=None):
        return Client(self.address, token)

    def create_token(self, scope, client=None):
        return (client or self.api).post("/api/tokens", json={"name": f"a {scope} token", "scope": scope}).json()

    def wait_for_ready_worker(self):
        self.wait_for_text("/api/workers", '"state":"ready"')
        return self.api.get("/api/workers").json()[0]

    def wait_for_text(self, path, text):
        wait_until(lambda: text in self.api.get(path).text or time.sleep(0.3))

    def stop(self):
        self.process.terminate()
        return self.project.wait_for_exit(self.process)


@contextmanager
def open_shared_project(directory):
    """Yield `(project, provider)` for a fixture with module or session scope."""
    provider = MockProvider()
    project = Project(directory, provider)
    try:
        yield project, provider
    finally:
        project.close()
        provider.close()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def submit_twice(page, button_name):
    """Submit the form of `button_name` as a double-click does: two concurrent requests, of which one is shown."""
    button = page.get_by_role("button", name=button_name, exact=True)
    button.wait_for()
    page.wait_for_load_state()
    with page.expect_navigation():
        button.evaluate("""button => {
            const data = new FormData(button.form, button);
            const body = button.form.enctype == "multipart/form-data" ? data : new URLSearchParams(data);
            fetch(button.form.action, {method: "POST", body, keepalive: true, redirect: "manual"});
            button.click();
        }""")


def save_screenshots(page, name):
    """If EVALLANES_SCREENS is set, save screenshots of `page` with the prefix `name` in that directory."""
    if directory := os.environ.get("EVALLANES_SCREENS"):
        for width, scheme in ((390, "dark"), (1280, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{directory}/{name}-{width}.png", full_page=True)
