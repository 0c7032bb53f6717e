import pytest
import redis

from stream_app.adapters.redis_url import read_url
from stream_app.engine.errors import InputError


@pytest.mark.parametrize(
    ("text", "seeds", "service", "options"),
    [
        ("redis://", "localhost:6379", None, {}),
        ("redis://a/3?socket_timeout=1", "a:6379", None, {"db": 3, "socket_timeout": 1}),
        ("redis://u:p%2F,@x@a:1", "a:1", None, {"username": "u", "password": "p/,@x"}),
        ("redis://a?password=p@x", "a:6379", None, {"password": "p@x"}),
        ("redis://:p@a:1,[::1]:2,c/0", "a:1 [::1]:2 c:6379", None, {"password": "p"}),
        ("unix:///run/redis.sock?db=2", "/run/redis.sock", None, {"db": 2}),
        ("redis+sentinel://a,b:2/my%20name", "a:26379 b:2", "my name", {"db": 0}),
        ("redis+sentinel://a/7/2", "a:26379", "7", {"db": 2}),
        ("rediss+sentinel://a/n", "a:26379", "n", {"connection_class": redis.SSLConnection}),
    ],
)
def test_forms(text, seeds, service, options):
    url = read_url(text)
    assert (" ".join(map(str, url.seeds)), url.service) == (seeds, service)
    assert {name: url.options[name] for name in options} == options


def test_the_sentinels_get_their_own_password_and_not_the_primarys():
    def password(client):
        return client.connection_pool.connection_kwargs["password"]

    url = read_url("redis+sentinel://:secret@a/n?sentinel_password=other%26secret")
    assert password(url.client(url.seeds[0])) == "secret"
    assert password(url.sentinel(url.seeds[0])) == "other&secret"
    assert "secret" not in repr(url)
    assert password(read_url("redis+sentinel://:secret@a/n").sentinel(url.seeds[0])) is None


@pytest.mark.parametrize(
    "text",
    [
        "secret:6379",
        "http://:secret@a",
        "redis://:secret@a:port",
        "redis://secret:12/x@a",
        "redis://secret:12?x@a",
        "redis://secret:12#x@a",
        "redis://:secret@a,",
        "redis://:secret@a..b",
        "redis://a?secret=1",
        "redis://a?ssl_ca_certs=secret",
        "redis://a?sentinel_password=secret",
        "rediss://a?ssl_cert_reqs=secret",
        "redis+sentinel://:secret@a",
        "redis+sentinel://a/name/secret",
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(text):
    with pytest.raises(InputError, match="`redis_url`") as caught:
        read_url(text)
    assert "secret" not in str(caught.value)
    assert caught.value.__suppress_context__
