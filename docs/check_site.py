"""Fail if a built page loads anything from another host, or points to a file that is not there."""

import sys
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Addresses(HTMLParser):
    """Collects each address in a page, with the tag that holds it."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [(tag, url) for name, url in attrs if url and name in ("src", "href")]


def problems(site: Path) -> Iterator[str]:
    for page in sorted(site.rglob("*.html")):
        addresses = Addresses()
        addresses.feed(page.read_text(encoding="utf-8"))
        for tag, url in addresses.found:
            parts = urlsplit(url)
            folder = site if parts.path.startswith("/") else page.parent
            if parts.scheme or parts.netloc:
                if parts.netloc and tag != "a":  # A link loads nothing until it is followed.
                    yield f"{page} loads {url}"
            elif not (folder / unquote(parts.path).lstrip("/")).exists():
                yield f"{page} points to {url}, which is not in the site"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
