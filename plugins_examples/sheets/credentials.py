"""An access token for Google: one that a service account signs in for, or else the user's own."""

import base64
import functools
import json
import os
import time

import httpx
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

import lulu

TOKEN_URL = "https://oauth2.googleapis.com/token"
SCOPE = "https://www.googleapis.com/auth/spreadsheets"

SET_KEY = "Store a service account's key with `lulu secrets set GOOGLE_SERVICE_ACCOUNT_KEY < key.json`"


class ServiceAccount:
    def __init__(self, email: str, key: rsa.RSAPrivateKey) -> None:
        self.email = email
        self._key = key
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        if time.time() >= self._renew_at:
            self._sign_in()
        return self._token

    def _sign_in(self) -> None:
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": self._assertion()}
        try:
            answer = httpx.post(TOKEN_URL, data=form, timeout=20).json()
        except (httpx.RequestError, ValueError) as error:
            raise lulu.ToolError(f"Could not sign in to Google ({error}). Try again later.") from None
        if "access_token" not in answer:
            reason = answer.get("error_description") or answer.get("error")
            raise lulu.ToolError(f"Google refused the key ({reason}). Check this machine's clock, or make a new key.")
        self._token = answer["access_token"]
        self._renew_at = time.time() + answer["expires_in"] - 60

    def _assertion(self) -> str:
        now = int(time.time())
        header = {"alg": "RS256", "typ": "JWT"}
        claims = {"iss": self.email, "scope": SCOPE, "aud": TOKEN_URL, "iat": now, "exp": now + 3600}
        signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
        return f"{signed}.{base64url(self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def access_token() -> str:
    if account := service_account():
        return account.token()
    if token := os.environ.get("GOOGLE_ACCESS_TOKEN"):
        return token
    raise lulu.ToolError(f"No credential is set. {SET_KEY}, or a token with `lulu secrets set GOOGLE_ACCESS_TOKEN`.")


def sharing_advice() -> str:
    if account := service_account():
        return f"share the spreadsheet with {account.email}"
    return f"that the token has the scope {SCOPE} and its user may open the spreadsheet"


@functools.cache  # Lulu starts a new process when a secret changes.
def service_account() -> ServiceAccount | None:
    if not (text := os.environ.get("GOOGLE_SERVICE_ACCOUNT_KEY")):
        return None
    try:
        fields = json.loads(text)
        key = serialization.load_pem_private_key(fields["private_key"].encode(), password=None)
        if isinstance(key, rsa.RSAPrivateKey):
            return ServiceAccount(fields["client_email"], key)
    except (ValueError, KeyError, TypeError):
        pass  # The cause could quote the key.
    raise lulu.ToolError(f"GOOGLE_SERVICE_ACCOUNT_KEY does not hold the text of a key file. {SET_KEY}.")


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
