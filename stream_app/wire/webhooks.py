"""A webhook's settings. No error here repeats an address or a secret."""

import base64
import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from stream_app.engine.errors import InputError, quoted

# It is part of a variable's name, a consumer group's and a label's value.
_NAME = re.compile(r"[a-z0-9_]{1,40}")
_SECRET_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)


class WebhookSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """One `[webhooks.NAME]` table. Only a worker needs its `url` and `secret`."""

    url: str = ""
    secret: str = ""
    """Several, with spaces between, each give a signature."""
    models: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    ca_file: str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=300)] = 15.0

    def __repr__(self) -> str:
        return f"WebhookSettings(models={self.models!r})"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("models", self.models)]

    @property
    def keys(self) -> list[bytes]:
        """The secrets' bytes. It raises ValueError for what is no base64."""
        texts = (each.removeprefix(_SECRET_PREFIX).rstrip("=") for each in self.secret.split())
        return [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]


def check_webhook(name: str, webhook: WebhookSettings) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(f"name the webhook {quoted(name)} with at most 40 of a-z, 0-9 and _")
    if webhook.url and not _is_address(webhook.url):
        raise InputError(
            f"the `url` of the webhook {name} must be an https:// or http:// address in ASCII, "
            "with no spaces"
        )
    if webhook.secret and not _has_keys(webhook):
        raise InputError(
            f"each `secret` of the webhook {name} must be {_SECRET_PREFIX} and then 24 to 64 "
            "random bytes in base64, as `openssl rand -base64 32` gives them"
        )


def _is_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return False
    return bool(sound and re.fullmatch(r"[!-~]+", text))


def _has_keys(webhook: WebhookSettings) -> bool:
    try:
        keys = webhook.keys
    except ValueError:
        return False
    marked = all(each.startswith(_SECRET_PREFIX) for each in webhook.secret.split())
    return bool(keys) and marked and all(len(key) in _KEY_BYTES for key in keys)
