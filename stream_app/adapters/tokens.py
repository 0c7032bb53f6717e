"""The token that all of a process's Kafka clients sign in with.

One thread fetches it, and again when half its life is over, so a client's event loop finds it
ready, and the issuer may be away for the other half. The thread ends when a token went unused.
"""

import logging
import os
import threading
import time
from typing import TypeAlias

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_app.adapters.denied import Denied
from stream_app.adapters.token_issuers import THREAD_NAME, BearerToken, IamIssuer, OidcIssuer
from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

log = logging.getLogger(__name__)

_Issuer: TypeAlias = OidcIssuer | IamIssuer

_WAIT_SECONDS = 10.0
# kafka-python asks on its event loop, which does nothing else meanwhile.
_LOOP_WAIT_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0
_TRUSTED_SECONDS = 10.0


class TokenKeeper:
    def __init__(self, issuer: _Issuer) -> None:
        self._issuer = issuer
        self._changed = threading.Condition()
        self._token: BearerToken | None = None
        self._failure: Outage | InputError | None = None
        self._fetched = self._due = 0.0
        self._wanted = self._running = False

    def get(self, seconds: float = _WAIT_SECONDS) -> str:
        """Give a token that has not expired, or raise why there is none."""
        with self._changed:
            self._wanted = True
            if not self._running:
                self._running = True
                threading.Thread(target=self._renew, name=THREAD_NAME, daemon=True).start()
            if not self._valid() and time.time() >= self._due:
                due = self._due
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._due != due, seconds)
            if token := self._valid():
                self._wanted = True
                return token.value
            raise _anew(self._failure or Outage("kafka", f"no token came in {seconds:g} s"))

    def trouble(self) -> Outage | InputError | None:
        """Tell why there is no token, if the last attempt failed."""
        with self._changed:
            return None if self._valid() or not self._failure else _anew(self._failure)

    def doubt(self) -> None:
        """Kafka refused the token. Unless it is new, it may be revoked, so fetch another."""
        with self._changed:
            if self._failure is None and time.time() - self._fetched > _TRUSTED_SECONDS:
                self._token, self._due = None, 0.0

    def _valid(self) -> BearerToken | None:
        return self._token if self._token and time.time() < self._token.expires else None

    def _renew(self) -> None:
        while True:
            with self._changed:
                while (left := self._due - time.time()) > 0:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                if not self._wanted:
                    self._running = False
                    return
            try:
                self._keep(self._issuer.issue())
            except (Outage, InputError) as error:
                self._fail(error)
            except Exception as error:  # Its text is unknown, and so may hold a secret.
                self._fail(Denied("kafka", f"fetching a token failed ({type(error).__name__})"))

    def _keep(self, token: BearerToken) -> None:
        with self._changed:
            self._token, self._failure, self._wanted = token, None, False
            self._fetched = now = time.time()
            self._due = now + max((token.expires - now) / 2, _RETRY_SECONDS)
            self._changed.notify_all()

    def _fail(self, failure: Outage | InputError) -> None:
        with self._changed:
            token = self._valid()
            if token and self._failure is None:
                log.warning("Cannot renew the token, which has not expired yet: %s", failure)
            # While the old token lasts, keep trying. After that, only when a client asks.
            self._failure, self._wanted, now = failure, token is not None, time.time()
            pause = min((token.expires - now) / 4, _LONGEST_RETRY_SECONDS) if token else 0
            self._due = now + max(pause, _RETRY_SECONDS)
            self._changed.notify_all()


def _anew(failure: Outage | InputError) -> Outage | InputError:
    """Threads must not share an exception, whose traceback grows each time that it is raised."""
    if not isinstance(failure, Outage):
        return InputError(str(failure))
    again = type(failure)(failure.server, str(failure).removeprefix(f"{failure.server}: "))
    again.__cause__ = ConnectionError()  # By this, `is_away` knows that it may pass.
    return again


_keepers: dict[tuple[int, _Issuer], TokenKeeper] = {}


def token_keeper(settings: Settings) -> TokenKeeper | None:
    """Give the keeper for these credentials, if the settings sign in by token."""
    issuer: _Issuer
    if not settings.uses_tokens:
        return None
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        issuer = IamIssuer(settings.aws_region or "")
    else:
        issuer = OidcIssuer(
            settings.oauth_token_url or "",
            settings.oauth_client_id or "",
            settings.oauth_client_secret or "",
            settings.oauth_scope,
            settings.oauth_audience,
            settings.oauth_ca_file,
        )
    # A forked child has none of its parent's threads.
    return _keepers.setdefault((os.getpid(), issuer), TokenKeeper(issuer))


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """For kafka-python."""

    def __init__(self, keeper: TokenKeeper, extensions: dict[str, str]) -> None:
        self._keeper, self._extensions = keeper, extensions

    def token(self) -> str:
        try:
            return self._keeper.get(_LOOP_WAIT_SECONDS)
        except (Outage, InputError) as error:
            # After this one it connects again, and keeps what it has yet to send.
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._extensions
