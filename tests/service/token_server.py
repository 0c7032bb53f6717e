"""An OpenID Connect server on loopback, which gives signed JWTs for client credentials."""

import json
import os
import ssl
import threading
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

import trustme
from joserfc import jwt
from joserfc.jwk import RSAKey

SECRET = "hush+hush: 100%"
# With these, AWS's signer looks no further for credentials, and asks no server.
MADE_UP_AWS = {
    "AWS_ACCESS_KEY_ID": "MADEUPKEY",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_SESSION_TOKEN": "made-up-session",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "STREAM_APP_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
    "STREAM_APP_SASL_MECHANISM": "AWS_MSK_IAM",
    "STREAM_APP_AWS_REGION": "eu-west-1",
}


class TokenServer(ThreadingHTTPServer):
    """It speaks TLS under a private authority. Every client's secret is SECRET."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(folder / "issuer.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.key = RSAKey.generate_key(2048, {"kid": "one", "alg": "RS256", "use": "sig"})
        self.keys_file = folder / "keys.json"
        self.keys_file.write_text(json.dumps({"keys": [self.key.as_dict(private=False)]}))
        self.variables = {
            "STREAM_APP_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "STREAM_APP_SASL_MECHANISM": "OAUTHBEARER",
            "STREAM_APP_OAUTH_TOKEN_URL": f"https://127.0.0.1:{self.server_port}/token",
            "STREAM_APP_OAUTH_CLIENT_ID": "app",
            "STREAM_APP_OAUTH_CLIENT_SECRET": SECRET,
            "STREAM_APP_OAUTH_AUDIENCE": "kafka",
            "STREAM_APP_OAUTH_CA_FILE": str(folder / "issuer.pem"),
        }
        self.seconds, self.delay = 3600, 0
        self.down, self.says_lifetime = False, True
        self.forms, self.issued = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        pair = b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        client, secret = map(unquote_plus, pair.split(":"))
        server.forms.append(form)
        time.sleep(server.delay)
        if server.down:
            return self._reply(503)
        if secret != SECRET:
            return self._reply(401, error="invalid_client", error_description=f"not {secret}")
        now = int(time.time())
        claims = {"sub": client, "aud": form.get("audience"), "jti": str(len(server.issued))}
        claims |= {"iss": "tests", "iat": now, "exp": now + 1 + server.seconds}
        token = jwt.encode({"alg": "RS256", "kid": "one"}, claims, server.key)
        server.issued.append(token)
        lifetime = {"expires_in": server.seconds} if server.says_lifetime else {}
        return self._reply(200, access_token=token, token_type="Bearer", **lifetime)

    def _reply(self, status, **fields):
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
