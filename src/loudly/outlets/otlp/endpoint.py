"""Where spans go and how: a URL, and OpenTelemetry's variables as its Python SDK reads them.

They were set for that SDK and not for loudly, so one that makes no sense is passed over with a warning.
"""

import logging
import os
import re
import ssl
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from loudly.settings import SettingsError

_ROUTE = "/v1/traces"
_PREFIX = "OTEL_EXPORTER_OTLP_"
_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"
_DEFAULT_SECONDS, _LONGEST_SECONDS = 10.0, 3600.0
# Python's SDK counts seconds, and the specification milliseconds. Nobody means so many seconds.
_MILLISECONDS_FROM = 1000


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    timeout: float
    json: bool
    # "gzip", "deflate" or "none"
    compression: str
    tls: ssl.SSLContext | None = field(repr=False)
    resource: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        """Without the query, which may hold a key."""
        return self.url.partition("?")[0]


def endpoint(send: str | bool) -> Endpoint:
    """`send` is a URL, or True for the one in the environment. No error repeats a value: it may be secret."""
    url = _url(send)
    return Endpoint(
        url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),
        _headers() | _login(url) | _token(),
        _timeout(),
        json=_is_json(send),
        compression=_compression(),
        tls=_tls() if url.scheme == "https" else None,
        resource=_resource(),
    )


def validate(send: str | bool) -> None:
    """Raises `SettingsError` for a fault in what was meant for loudly alone: the URL, and the token."""
    if send is not True:
        _url(send)
    _token()


def is_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("loudly").warning("loudly: %s", message)


def _variable(suffix: str) -> tuple[str, str]:
    """Its name and value. The one for traces overrides the general one, and empty means unset."""
    for name in (f"{_PREFIX}TRACES_{suffix}", _PREFIX + suffix):
        if value := os.environ.get(name, "").strip():
            return name, value
    return _PREFIX + suffix, ""


def _url(send: str | bool) -> SplitResult:
    if send is True:
        name, text = _variable("ENDPOINT")
        text = text or "http://localhost:4318"
    else:
        name, text = "the address to send to", str(send).strip()
    try:
        parts = urlsplit(text)
        valid = (
            parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        )
    except ValueError:
        valid = False
    if not valid or not re.fullmatch("[!-~]+", text):
        raise SettingsError(f"{name} must be an http or https URL in ASCII, such as http://localhost:4318")
    # By its value, so that `export --to` can name the address that `send=True` used.
    if parts.username is not None and text != _variable("ENDPOINT")[1]:
        raise SettingsError(f"{name} must not hold a login: use LOUDLY_SEND_TOKEN or {_PREFIX}HEADERS")
    exact = _variable("ENDPOINT") == (f"{_PREFIX}TRACES_ENDPOINT", text)
    path = parts.path or "/" if exact else parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE
    return parts._replace(path=path, fragment="")


def _headers() -> dict[str, str]:
    name, text = _variable("HEADERS")
    headers = {}
    for number, pair in enumerate(filter(str.strip, text.split(",")), 1):
        key, equals, value = map(str.strip, pair.partition("="))
        # A value with a space in it was not percent-encoded.
        if " " not in value:
            key, value = unquote(key).strip(), unquote(value).strip()
        if equals and re.fullmatch(_HEADER_NAME, key, re.ASCII) and re.fullmatch("[ -~\xa0-\xff]*", value):
            headers[key.lower()] = value
        else:
            _warn_once(f"entry {number} of {name} is left out: it is not name=value in printable ASCII")
    return headers


def _login(url: SplitResult) -> dict[str, str]:
    if url.username is None:
        return {}
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {"authorization": f"Basic {b64encode(login).decode()}"}


def _token() -> dict[str, str]:
    token = os.environ.get("LOUDLY_SEND_TOKEN", "").strip()
    if not re.fullmatch("[ -~]*", token):
        raise SettingsError("LOUDLY_SEND_TOKEN must be one line of printable ASCII")
    return {"authorization": f"Bearer {token}"} if token else {}


def _timeout() -> float:
    name, text = _variable("TIMEOUT")
    try:
        number = float(text or _DEFAULT_SECONDS)
    except ValueError:
        number = -1
    # NaN is not, either.
    if not number >= 0:
        _warn_once(f"{name} is not a number of seconds, so {_DEFAULT_SECONDS:g} is used")
        return _DEFAULT_SECONDS
    seconds = number / 1000 if number >= _MILLISECONDS_FROM else number
    return min(seconds or _LONGEST_SECONDS, _LONGEST_SECONDS)


def _is_json(send: str | bool) -> bool:
    name, text = _variable("PROTOCOL")
    # A URL that was given to loudly is no gRPC port, whatever the program's other exporters speak.
    if send is True and text.lower() not in ("", "http/protobuf", "http/json"):
        _warn_once(
            f"{name} is passed over: loudly speaks HTTP and no gRPC, so name the collector's HTTP port"
        )
    return text.lower() == "http/json"


def _compression() -> str:
    name, text = _variable("COMPRESSION")
    if (chosen := text.lower() or "gzip") in ("gzip", "deflate", "none"):
        return chosen
    _warn_once(f"{name} is not gzip, deflate or none, so spans are not compressed")
    return "none"


def _resource() -> dict[str, str]:
    attributes = {}
    pairs = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    for number, pair in enumerate(filter(str.strip, pairs), 1):
        key, equals, value = map(str.strip, pair.partition("="))
        if key and equals:
            attributes[key] = unquote(value)
        else:
            _warn_once(f"entry {number} of OTEL_RESOURCE_ATTRIBUTES is left out: it is not name=value")
    return attributes


def _tls() -> ssl.SSLContext:
    name, trusted = _variable("CERTIFICATE")
    try:
        if trusted and Path(trusted).is_dir():
            context = ssl.create_default_context(capath=trusted)
        else:
            context = ssl.create_default_context(cafile=trusted or None)
        name, own = _variable("CLIENT_CERTIFICATE")
        if own:
            # With no password given, OpenSSL would ask the terminal for one.
            context.load_cert_chain(own, _variable("CLIENT_KEY")[1] or None, password="")
    except OSError as error:
        raise SettingsError(f"{name} cannot be loaded as PEM: {error.strerror or error}") from None
    return context
