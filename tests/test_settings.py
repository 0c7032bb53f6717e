import re
import subprocess
import sys

import pytest

from stream_app import InputError
from stream_app.settings import load_settings
from tests.service.receiver import SECRET

TOPIC = "[[topics]]\ntopic = 't'\nmodel = 'm'\n"
OAUTH = {
    "SECURITY_PROTOCOL": "SASL_SSL",
    "SASL_MECHANISM": "OAUTHBEARER",
    "OAUTH_TOKEN_URL": "https://x/token?key=hunter2",
    "OAUTH_CLIENT_ID": "app",
    "OAUTH_CLIENT_SECRET": "hunter2",
}


def load(tmp_path, text="", **variables):
    (tmp_path / "s.toml").write_text(text)
    return load_settings(tmp_path / "s.toml", {f"STREAM_APP_{k}": v for k, v in variables.items()})


def test_variables_win_over_the_file_and_a_models_table_over_the_defaults(tmp_path):
    text = "http_port = 1\nbrokers = 'SASL_SSL://a:1, b:2'\n[defaults]\nwindow = 7\nmin_rows = 3\n"
    settings = load(tmp_path, text + "[models.big]\nwindow = 9", HTTP_PORT="2", HTTP_TOKEN="null")
    assert (settings.http_port, settings.http_token) == (2, "null")
    assert settings.broker_list == ["a:1", "b:2"]
    big, other = settings.for_new_model("big"), settings.for_new_model("other")
    assert (big.selector.window, big.service.min_rows, other.selector.window) == (9, 3, 7)


@pytest.mark.parametrize(
    ("text", "variables", "cause"),
    [
        ("brokers = ", {}, "s.toml: Invalid value"),
        ("brokers = 'a:port'", {}, "write `brokers` as host:port"),
        ("broker = 'a'", {}, "no setting 'broker'; did you mean 'brokers'"),
        ("", {"REDIS_URI": "x"}, "did you mean 'STREAM_APP_REDIS_URL'"),
        ("", {"HTTP_PORT": "eighty"}, "STREAM_APP_HTTP_PORT: Expected `int`"),
        ("[defaults]\nrule = 'fast'", {}, "rule must be one of"),
        ("[models.m]\nminrows = 1", {}, "did you mean 'min_rows'"),
        (TOPIC + "targt = 'y'", {}, "did you mean 'target'"),
        (TOPIC, {}, "needs a `target`, or an `id`"),
        ((TOPIC + "id = 'a'\n") * 2, {}, "mapped twice"),
        (TOPIC + "id = 'a'\nformat = 'avro'", {}, "needs `schema_registry_url`"),
        (TOPIC + "id = '$key'\nkey_format = 'protobuf'", {}, "needs `schema_registry_url`"),
        (TOPIC + "id = 'a'\nunavailable_value = 'hex:5'", {}, "unavailable_value"),
        ("sasl_username = 'u'", {}, "go with a `security_protocol`"),
        ("", {"REDIS_PORT": "6379"}, "no setting 'STREAM_APP_REDIS_PORT'"),
        ("", {"REDIS_HOST": "tcp://x:1"}, "no setting 'STREAM_APP_REDIS_HOST'"),
        ("", OAUTH | {"SECURITY_PROTOCOL": "SSL"}, "OAUTHBEARER needs a `security_protocol`"),
        ("", OAUTH | {"SASL_MECHANISM": "PLAIN"}, "which needs both"),
        ("", OAUTH | {"OAUTH_CLIENT_SECRET": ""}, "OAUTHBEARER needs `oauth_client_secret`"),
        ("", OAUTH | {"OAUTH_TOKEN_URL": "file:///etc/hosts"}, "must be an https://"),
        ("", OAUTH | {"OAUTH_TOKEN_URL": "https://a:hunter2@x/"}, "with no password"),
        ("", OAUTH | {"OAUTH_TOKEN_URL": "https://x:port/"}, "must be an https://"),
        ("", OAUTH | {"OAUTH_EXTENSIONS": "a=1,auth=2"}, "name=value"),
        ("", OAUTH | {"SASL_MECHANISM": "AWS_MSK_IAM"}, "`aws_region` goes with"),
        ("oauth_scope = 's'", {}, "`oauth_scope` goes with"),
        ("", {"WEBHOOK_URL": "https://x/hunter2"}, "a webhook has STREAM_APP_WEBHOOK_NAME_URL"),
        ("", {"WEBHOOK_CI_URL": "ftp://x/hunter2"}, "`url` of the webhook ci must be an https://"),
        ("", {"WEBHOOK_CI_URL": "https://x:hunter2/"}, "must be an https://"),
        ("", {"WEBHOOK_CI_URL": "https://x/a\nhunter2"}, "with no spaces"),
        ("", {"WEBHOOK_CI_SECRET": "whsec_hunter2"}, "24 to 64 random bytes"),
        ("", {"WEBHOOK_CI_SECRET": f"{SECRET} {'hunter2' * 8}"}, "must be whsec_"),
        ("", {"WEBHOOK_CI_SECRET": f"{SECRET},{SECRET}"}, "must be whsec_"),
        ("[webhooks.'*']", {}, "name the webhook '*' with"),
        ("[webhooks.ci]\nmodel = ['m']", {}, "did you mean 'models'"),
        ("[webhooks.ci]\nmodels = []", {}, "length >= 1"),
        ("[models.m.webhooks.ci]\nurl = 'https://x/hunter2'", {}, "no model setting"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, variables, cause):
    with pytest.raises(InputError) as raised:
        load(tmp_path, text, **variables)
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("service", ["", "REDIS_", "HTTP_", "KAFKA_0_EXTERNAL_"])
def test_what_kubernetes_adds_to_the_environment_is_no_mistake(tmp_path, service):
    added = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "6379",
        "SERVICE_PORT_TCP_REDIS": "6379",
        "PORT": "tcp://10.0.0.1:6379",
        "PORT_6379_TCP": "tcp://10.0.0.1:6379",
        "PORT_6379_TCP_PROTO": "tcp",
        "PORT_6379_TCP_PORT": "6379",
        "PORT_53_UDP_ADDR": "10.0.0.1",
    }
    variables = {service + name: value for name, value in added.items()}
    assert load(tmp_path, "http_port = 7", **variables) == load(tmp_path, "http_port = 7")


def test_secrets_stay_out_of_the_repr(tmp_path):
    settings = load(tmp_path, REDIS_URL="redis://:hunter2@localhost", HTTP_TOKEN="hunter2", **OAUTH)
    assert "hunter2" not in repr(settings)


def test_a_webhook_takes_its_address_and_secret_from_variables_and_shows_neither(tmp_path):
    table = "[webhooks.night_ly]\nmodels = ['m']\nurl = 'https://old'"
    variables = {"WEBHOOK_NIGHT_LY_URL": "https://x/hunter2", "WEBHOOK_B_SECRET": f"{SECRET}\n"}
    settings = load(tmp_path, table, **variables)
    nightly, other = settings.webhooks["night_ly"], settings.webhooks["b"]
    assert (nightly.url, nightly.models, other.keys) == ("https://x/hunter2", ("m",), [b"\1" * 32])
    assert not re.search("hunter2|whsec", f"{settings} {settings.webhooks}")


def test_the_python_api_loads_neither_faust_nor_redis():
    code = "import sys; from stream_app import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"stream_app.client" in loaded.split()
    assert not {b"faust", b"redis"} & set(loaded.split())
