"""One connection to a broker, made only to learn why it fails.

kafka-python drops what a broker sends just before it hangs up, and with it the reason for a refused
sign-in. So this asks with aiokafka.
"""

import asyncio
import re
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import create_conn, get_ip_port_afi
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest

from stream_app.adapters.denied import Denied
from stream_app.adapters.tokens import TokenKeeper, token_keeper
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings

_SECONDS = 3
_SILENT = "no broker answers; set STREAM_APP_BROKERS, or start one with `stream-app local`"
_HANGS_UP = "it closes the connection at once; check `security_protocol`, and the port"
_NO_CERTIFICATE = re.compile(r"ALERT_(CERTIFICATE_\w+|BAD_CERTIFICATE|UNKNOWN_CA)")


class AsyncTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """For aiokafka. It cannot sign in again, so it reconnects when a broker ends the session."""

    def __init__(self, keeper: TokenKeeper, extensions: dict[str, str]) -> None:
        self._keeper, self._extensions = keeper, extensions

    async def token(self) -> str:
        # An Outage is an OSError, after which aiokafka connects again.
        return await asyncio.to_thread(self._keeper.get)

    def extensions(self) -> dict[str, str]:
        return self._extensions


def why_no_connection(
    settings: Settings, addresses: Sequence[str], trust: ssl.SSLContext | None
) -> Outage:
    """Give a Denied if any of the brokers refuses in a way that waiting does not mend."""

    async def greet_all() -> list[Outage | str]:
        return await asyncio.gather(*(_greet(settings, each, trust) for each in addresses))

    # The caller's thread may have an event loop running.
    with ThreadPoolExecutor(1) as thread:
        answers = thread.submit(asyncio.run, greet_all()).result()
    cause = _HANGS_UP if _HANGS_UP in answers else _SILENT
    vague = Outage("kafka", f"at {','.join(addresses)}: {cause}")
    return next((each for each in answers if isinstance(each, Outage)), vague)


async def _greet(settings: Settings, address: str, trust: ssl.SSLContext | None) -> Outage | str:
    keeper, connection = token_keeper(settings), None
    tokens = keeper and AsyncTokenProvider(keeper, settings.sasl_extensions)
    try:
        async with asyncio.timeout(_SECONDS):
            connection = await create_conn(
                *get_ip_port_afi(address)[:2],
                security_protocol=settings.security_protocol,
                ssl_context=trust,
                sasl_mechanism="OAUTHBEARER" if keeper else settings.sasl_mechanism,
                sasl_plain_username=settings.sasl_username,
                sasl_plain_password=settings.sasl_password,
                sasl_oauth_token_provider=tokens,
            )
            if keeper:
                # aiokafka takes a broker's objection to a token for consent. RFC 7628 has the
                # client acknowledge the objection, and only then comes the error.
                answer = await connection.send(SaslAuthenticateRequest(b"\x01"))
                if answer.error_code == errors.SaslAuthenticationFailed.errno:
                    raise errors.SaslAuthenticationFailed
            # A broker that wants SASL lets anyone say hello, and hangs up on the next request.
            await connection.send(MetadataRequest([]))
    except Outage as error:
        return error
    except TimeoutError:
        return _SILENT
    except (errors.KafkaError, OSError) as error:
        if refusal := _refusal(error, settings):
            if keeper:
                keeper.doubt()
            return Denied("kafka", refusal)
        closed = isinstance(error, errors.KafkaError | ConnectionResetError | ssl.SSLError)
        return _HANGS_UP if closed else _SILENT
    finally:
        if connection is not None:
            connection.close()
    return _SILENT


def _refusal(error: Exception, settings: Settings) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"Kafka's certificate is not trusted ({error.verify_message}); see `ssl_ca_file`"
    if _NO_CERTIFICATE.search(f"{error} {error.__cause__}"):
        return "Kafka wants a client certificate that it trusts; see `ssl_cert_file`"
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"Kafka does not offer the `sasl_mechanism` {settings.sasl_mechanism}"
    if isinstance(error, errors.IllegalSaslStateError):
        return f"Kafka takes no SASL here, but `security_protocol` is {settings.security_protocol}"
    if not isinstance(error, errors.SaslAuthenticationFailed):
        return None
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        return (
            "Kafka refused the AWS credentials; check `aws_region`, and that their policy allows "
            "kafka-cluster:Connect"
        )
    if settings.uses_tokens:
        return (
            "Kafka refused the token; check that it trusts the token server, and `oauth_scope`, "
            "`oauth_audience` and `oauth_extensions`"
        )
    return "Kafka refused the user name or password in `sasl_username` and `sasl_password`"
