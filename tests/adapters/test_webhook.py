"""One attempt at a delivery, over real connections on loopback."""

import asyncio
import base64
import hmac
import os
import re
import ssl
import subprocess
import sys
import time
import traceback
from email.utils import formatdate
from pathlib import Path

import pytest
import trustme
from standardwebhooks import Webhook, WebhookVerificationError

from stream_app.adapters.webhook import Endpoint, Undelivered
from stream_app.local.ports import free_ports
from stream_app.wire.webhooks import WebhookSettings
from tests.service.receiver import HANG, NEXT_SECRET, SECRET, Receiver

BODY = '{"data": {"model": "größe"}}'.encode()


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


def post(url, event_id="retrain/j-0-7.0/1", secret=SECRET, **more):
    async def attempt():
        endpoint = Endpoint(WebhookSettings(url=url, secret=secret, **more))
        try:
            await endpoint.post(event_id, BODY)
        finally:
            await endpoint.close()

    asyncio.run(attempt())


def failure(url, **options):
    with pytest.raises(Undelivered) as raised:
        post(url, **options)
    told = "".join(traceback.format_exception(raised.value))
    assert "hunter2" not in told
    assert "127.0.0.1" not in told
    return raised.value


def test_either_secret_verifies_during_a_rotation_and_the_id_goes_by_the_event(receiver):
    post(receiver.url, secret=f"{NEXT_SECRET} {SECRET}")
    post(receiver.url, secret=NEXT_SECRET)
    post(receiver.url, "retrain/j-0-7.0/2")
    both, new, other = receiver.requests
    for secret in (SECRET, NEXT_SECRET):
        assert Webhook(secret).verify(both.body, both.headers) == {"data": {"model": "größe"}}
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(new.body, new.headers)
    signed = f"{new.id}.{new.headers['webhook-timestamp']}.".encode() + BODY
    by_hand = base64.b64encode(hmac.digest(bytes([2]) * 32, signed, "sha256")).decode()
    assert new.headers["webhook-signature"] == f"v1,{by_hand}"
    assert both.id == new.id != other.id
    assert "." not in new.id


def test_the_address_is_used_as_it_is_written(receiver):
    post(receiver.url.replace("//", "//ann:p%40ss@"))
    (request,) = receiver.requests
    assert request.path == "/hook?key=hunter2%2F"
    assert base64.b64decode(request.headers["authorization"].removeprefix("Basic ")) == b"ann:p@ss"


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_a_failure_and_is_not_followed(receiver, status):
    receiver.script = [(status, {"Location": receiver.url})]
    assert f"HTTP {status}, and redirects are not followed" in str(failure(receiver.url))
    assert len(receiver.requests) == 1


def test_retry_after_is_seconds_or_a_date_and_at_most_an_hour(receiver):
    cases = {"120": 120, "9" * 400: 3600, "-5": 0, "soon": 0, "nan": 0, formatdate(0): 0}
    for text, seconds in (cases | {formatdate(time.time() + 600, usegmt=True): 600}).items():
        receiver.script = [(429, {"Retry-After": text})]
        assert failure(receiver.url).retry_after == pytest.approx(seconds, rel=0.1)


def test_a_failure_has_its_cause_and_nothing_of_the_address():
    with Receiver(HANG) as receiver:
        assert "did not answer in 0.1 s" in str(failure(receiver.url, timeout_seconds=0.1))
        assert "TLS handshake" in str(failure(receiver.url.replace("http", "https")))
        receiver.status = 99
        assert "the request failed" in str(failure(receiver.url))
    assert "Connection refused" in str(failure(receiver.url))


def test_a_certificate_must_come_from_a_trusted_authority(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Receiver(tls=tls) as receiver:
        assert "certificate is not trusted" in str(failure(receiver.url))
        assert receiver.requests == []
        post(receiver.url, ca_file=str(tmp_path / "ca.pem"))
        assert len(receiver.requests) == 1


def test_the_manuals_receiver_keeps_each_signed_trigger_once(tmp_path):
    page = (Path(__file__).parents[2] / "docs/retraining.md").read_text()
    (program,) = re.findall(r"^```python receiver\n(.*?)^```", page, re.M | re.S)
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/retrain"
    variables = os.environ | {"SECRET": SECRET, "PORT": str(port)}
    command = [sys.executable, "-u", "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.PIPE) as process:
        try:
            assert b"Running" in process.stdout.readline()
            assert "HTTP 401" in str(failure(url, event_id="forged", secret=NEXT_SECRET))
            for event_id in ("one", "two", "one"):
                post(url, event_id)
        finally:
            process.kill()
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [BODY] * 2
