"""Where a token for Kafka comes from: an OpenID Connect server, or AWS's signer for MSK."""

import json
import logging
import math
import re
import ssl
import threading
import time
from base64 import b64encode, urlsafe_b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen

from stream_app.adapters.denied import Denied
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage

THREAD_NAME = "stream-app-token"
_TIMEOUT_SECONDS = 5
_LARGEST_ANSWER = 2**20
_ASSUMED_SECONDS = 60.0
_BUSY = (408, 429)
_TOKEN_SIGNS = re.compile(r"[\x21-\x7e]+")


@dataclass(frozen=True)
class BearerToken:
    value: str = field(repr=False)
    expires: float


@dataclass(frozen=True)
class OidcIssuer:
    """The client credentials grant of RFC 6749, section 4.4."""

    url: str = field(repr=False)
    client_id: str
    secret: str = field(repr=False)
    scope: str | None
    audience: str | None
    ca_file: str | None

    def issue(self) -> BearerToken:
        asked = time.time()
        try:
            with urlopen(self._request(), timeout=_TIMEOUT_SECONDS, context=self._trust()) as reply:
                answer = _as_object(reply.read(_LARGEST_ANSWER))
        except HTTPError as refusal:
            with refusal:
                raise self._refused(refusal) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                distrust = f"has a certificate that is not trusted ({cause.verify_message})"
                raise Denied("kafka", f"{self._name} {distrust}; see `oauth_ca_file`") from None
            said = cause if isinstance(cause, OSError) else type(cause).__name__
            raise Outage("kafka", f"{self._name} does not answer ({said})") from None
        value = answer.get("access_token")
        if not isinstance(value, str) or not _TOKEN_SIGNS.fullmatch(value):
            raise Denied("kafka", f"{self._name} gave no access token; check `oauth_token_url`")
        return BearerToken(value, asked + _lifetime(answer, value))

    @property
    def _name(self) -> str:
        return f"the token server {urlsplit(self.url).netloc}"

    def _request(self) -> Request:
        form = {"grant_type": "client_credentials", "scope": self.scope, "audience": self.audience}
        body = urlencode({name: value for name, value in form.items() if value})
        request = Request(self.url, body.encode(), {"Accept": "application/json"})
        pair = f"{quote(self.client_id, safe='')}:{quote(self.secret, safe='')}"
        basic = f"Basic {b64encode(pair.encode()).decode()}"
        request.add_unredirected_header("Authorization", basic)
        return request

    def _trust(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(f"cannot use `oauth_ca_file`: {error}") from None

    def _refused(self, refusal: HTTPError) -> Outage:
        if refusal.code >= 500 or refusal.code in _BUSY:
            return Outage("kafka", f"{self._name} answers HTTP {refusal.code}")
        # Only the standard's own codes are shown, since free text may repeat what was sent.
        code = ""
        with suppress(OSError, HTTPException):
            code = str(_as_object(refusal.read(_LARGEST_ANSWER)).get("error"))
        suspects = {
            "invalid_client": "`oauth_client_id` and `oauth_client_secret`",
            "invalid_scope": "`oauth_scope`",
            "invalid_target": "`oauth_audience`",
            "unauthorized_client": "that this client may use the client credentials grant",
        }
        said = f"HTTP {refusal.code}" + f", {code}" * (code in suspects)
        advice = suspects.get(code, "`oauth_token_url` and the other `oauth_` settings")
        return Denied("kafka", f"{self._name} refused to give a token ({said}); check {advice}")


def _as_object(text: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}


def _lifetime(answer: dict[str, Any], token: str) -> float:
    """`expires_in` needs no agreement of clocks, but is optional. A JWT also has its own expiry."""
    with suppress(KeyError, TypeError, ValueError):
        if 0 < (seconds := float(answer["expires_in"])) < math.inf:
            return seconds
    with suppress(LookupError, TypeError, ValueError):
        claims = _as_object(urlsafe_b64decode(token.split(".")[1] + "=="))
        if 0 < (seconds := float(claims["exp"]) - time.time()) < math.inf:
            return seconds
    return _ASSUMED_SECONDS


@dataclass(frozen=True)
class IamIssuer:
    """A request that is signed with the credentials which AWS's usual chain finds."""

    region: str

    def issue(self) -> BearerToken:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise InputError(
                "AWS_MSK_IAM needs stream-app's `msk` extra: pip install '.[msk]'"
            ) from None
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("botocore"):
                logging.getLogger(name).addFilter(_is_not_our_signing)
        try:
            value, expires_ms = MSKAuthTokenProvider.generate_auth_token(self.region)
        except AttributeError:
            # So the signer fails if the chain is empty, as it also is while AWS's agent is away.
            raise Outage(
                "kafka", "no AWS credentials were found; give this process a role or a profile"
            ) from None
        except Exception as error:  # botocore has many types, whose text may hold a reply.
            raise Outage("kafka", f"cannot get AWS credentials ({type(error).__name__})") from None
        return BearerToken(value, expires_ms / 1000)


def _is_not_our_signing(record: logging.LogRecord) -> bool:
    """At DEBUG, botocore logs session tokens and signatures."""
    return record.levelno > logging.DEBUG or threading.current_thread().name != THREAD_NAME
