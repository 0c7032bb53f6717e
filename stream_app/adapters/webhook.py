"""One attempt to deliver an event over HTTP, signed as Standard Webhooks 1.0 says.

Any part of an address may be a secret, and a reply may repeat it. So a failure is told in our own
words, with at most a status code, the system's words for an errno, or the name of a type.
"""

import hashlib
import os
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp
from standardwebhooks import Webhook
from yarl import URL

from stream_app.engine.errors import InputError
from stream_app.wire.webhooks import WebhookSettings

_LONGEST_RETRY_AFTER = 3600.0


class Undelivered(Exception):
    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after
        """The seconds of peace that the endpoint asked for."""


def trust_for(webhook: WebhookSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=webhook.ca_file)
    except OSError as error:
        raise InputError(f"cannot use its `ca_file`: {error}") from None


def message_id(event_id: str) -> str:
    """An event's id has full stops, which the standard forbids in `webhook-id`."""
    return f"msg_{hashlib.sha256(event_id.encode()).hexdigest()[:32]}"


class Endpoint:
    """Make and use it in one event loop."""

    def __init__(self, webhook: WebhookSettings) -> None:
        self._webhook, self._signers = webhook, list(map(Webhook, webhook.keys))
        self._session = aiohttp.ClientSession(
            # Triggers are rare, so a kept connection would mostly be found dead.
            connector=aiohttp.TCPConnector(ssl=trust_for(webhook), force_close=True, limit=0),
            timeout=aiohttp.ClientTimeout(webhook.timeout_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"content-type": "application/json", "user-agent": "stream-app"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(self, event_id: str, body: bytes) -> None:
        """Raise Undelivered unless the answer is 2xx. The answer's body is never read."""
        name, now, text = message_id(event_id), datetime.now(UTC), body.decode()
        headers = {
            "webhook-id": name,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(each.sign(name, now, text) for each in self._signers),
        }
        try:
            # As it is written, since a signature in its query would not survive requoting.
            url = URL(self._webhook.url, encoded=True)
            request = self._session.post(url, data=body, headers=headers, allow_redirects=False)
            async with request as reply:
                status, pause = reply.status, reply.headers.get("retry-after", "")
        except Exception as error:
            raise Undelivered(self._explain(error)) from None
        if not 200 <= status < 300:
            advice = ", and redirects are not followed" * (300 <= status < 400)
            raise Undelivered(f"it answers HTTP {status}{advice}", _seconds(pause))

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"it did not answer in {self._webhook.timeout_seconds:g} s"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return "its certificate is not trusted, or is for another name; see `ca_file`"
        if isinstance(error, aiohttp.ClientSSLError):
            return "the TLS handshake failed"
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return "its host's name was not found"
        if isinstance(error, OSError) and error.errno:
            return f"the connection failed ({os.strerror(error.errno)})"
        return f"the request failed ({type(error).__name__})"


def _seconds(retry_after: str) -> float:
    """Read Retry-After, which is a number of seconds or a date."""
    seconds = float(retry_after) if retry_after.isdecimal() else 0.0
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER)
