"""The dashboard's page and the report's, and the static files that they share."""

import base64
import gzip
import hashlib
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import NamedTuple

import msgspec

from stream_app.wire.ledger import ENTRY_STATUSES

_STYLES = ("theme.css", "layout.css", "parts.css")
_LIBRARY = "plotly.min.js"
_SHARED_SCRIPTS = ("dom.js", "format.js", "theme.js", "charts.js", "judged.js")
_DASHBOARD_STYLES = (*_STYLES, "dashboard.css")
_DASHBOARD_SCRIPTS = (
    *_SHARED_SCRIPTS,
    *("address.js", "advice.js", "ledger.js", "effect.js"),
    *("models.js", "model.js", "feature.js", "pipeline.js", "app.js"),
    _LIBRARY,
)
_REPORT_SCRIPTS = (*_SHARED_SCRIPTS, "verdicts.js", _LIBRARY, "report.js")
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_NOTHING_ELSE = "default-src 'none'; base-uri 'none'; form-action 'none'"

ASSETS = frozenset((*_DASHBOARD_STYLES, *_DASHBOARD_SCRIPTS, "icon.svg"))


class Asset(NamedTuple):
    content_type: str
    etag: str
    gzipped: bytes


@cache
def asset(name: str) -> Asset:
    """Give one of `ASSETS`."""
    content = _read(name).encode()
    etag = hashlib.sha256(content).hexdigest()[:32]
    return Asset(_TYPES[name.rpartition(".")[2]], etag, gzip.compress(content, 3))


def dashboard_policy() -> str:
    # Plotly adds an empty style element, and fills it through the object model.
    return (
        f"{_NOTHING_ELSE}; script-src 'self'; style-src 'self' {_hashes([''])}; "
        "img-src 'self'; connect-src 'self'; frame-ancestors 'none'"
    )


@cache
def dashboard_page() -> str:
    head = [
        '<link rel="icon" href="static/icon.svg">',
        *(f'<link rel="stylesheet" href="static/{name}">' for name in _DASHBOARD_STYLES),
        *(f'<script defer src="static/{name}"></script>' for name in _DASHBOARD_SCRIPTS),
    ]
    options = "".join(f"<option>{each}</option>" for each in ENTRY_STATUSES)
    main = Template(_read("dashboard.html")).substitute(statuses=options)
    return _page(head, _read("navigation.html"), main, [])


def report_page(data: object) -> str:
    """Give a page that holds its data and all else that it needs."""
    styles, scripts = list(map(_read, (*_STYLES, "report.css"))), list(map(_read, _REPORT_SCRIPTS))
    policy = (
        f"{_NOTHING_ELSE}; script-src {_hashes(scripts)}; style-src {_hashes([*styles, ''])}; "
        "img-src data:"
    )
    icon = base64.b64encode(_read("icon.svg").encode()).decode()
    head = [
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<link rel="icon" href="data:image/svg+xml;base64,{icon}">',
        *(f"<style>{style}</style>" for style in styles),
    ]
    # With no "<" in it, nothing in the data can end its element.
    encoded = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    foot = [
        f'<script id="data" type="application/json">{encoded}</script>',
        *(f"<script>{script}</script>" for script in scripts),
    ]
    return _page(head, "", _read("report.html"), foot)


def _page(head: list[str], navigation: str, main: str, foot: list[str]) -> str:
    # Plotly would add styles for maps, which the policy refuses, unless it finds these ids taken.
    taken = re.findall(r'getElementById\("([0-9a-f]{64})"\)', _read(_LIBRARY))
    return Template(_read("frame.html")).substitute(
        head="\n".join([*head, *(f'<template id="{each}"></template>' for each in taken)]),
        icon=_read("icon.svg"),
        navigation=navigation,
        main=Template(main).substitute(verdicts=_read("verdicts.html")),
        foot="\n".join(foot),
    )


def _read(name: str) -> str:
    if name == _LIBRARY:
        return (files("plotly") / "package_data" / name).read_text("utf-8")
    folder = "templates" if name.endswith(".html") else "static"
    return (files("stream_app.web") / folder / name).read_text("utf-8")


def _hashes(texts: list[str]) -> str:
    digests = (hashlib.sha256(text.encode()).digest() for text in texts)
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
