"""Link checks for a directory of HTML pages."""

from functools import cache
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit


class _Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.links, self.ids = set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.links |= {value for name, value in attributes if name in ("href", "src") and value != "data:,"}
        self.ids |= {value for name, value in attributes if name == "id"}


_parse_page = cache(_Page)


def _iter_links(directory):
    for page in directory.rglob("*.html"):
        for link in _parse_page(page.read_text()).links:
            parts = urlsplit(link)
            yield page, link, (page.parent / unquote(parts.path)).resolve() if parts.path else page, parts


def find_broken_links(directory):
    """Return the links that point outside `directory`, to a missing file or to a missing anchor."""
    return [
        (str(page.relative_to(directory)), link)
        for page, link, target, parts in _iter_links(directory)
        if parts.scheme
        or parts.netloc
        or not (target.is_relative_to(directory) and target.is_file())
        or (parts.fragment and parts.fragment not in _parse_page(target.read_text()).ids)
    ]


def find_unreachable_pages(directory):
    return set(directory.rglob("*.html")) - {target for page, _, target, _ in _iter_links(directory) if target != page}
