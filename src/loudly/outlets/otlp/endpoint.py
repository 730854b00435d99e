"""Where spans go and how: a URL, and OpenTelemetry's standard variables."""

import os
import re
import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from loudly.settings import SettingsError

_ROUTE = "/v1/traces"
_PREFIX = "OTEL_EXPORTER_OTLP_"
_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    timeout: float
    json: bool
    gzip: bool
    tls: ssl.SSLContext | None = field(repr=False)

    def __str__(self) -> str:
        """Without the query, which may hold a key."""
        return self.url.partition("?")[0]


def endpoint(send: str | bool) -> Endpoint:
    """`send` is a URL, or True for the one in the environment. No error repeats a value: it may be secret."""
    url = _url(send)
    return Endpoint(
        url,
        _headers(),
        _timeout(),
        json=_choice("PROTOCOL", "http/protobuf", "http/json") == "http/json",
        gzip=_choice("COMPRESSION", "gzip", "none") == "gzip",
        tls=_tls() if url.startswith("https:") else None,
    )


def _variable(suffix: str) -> tuple[str, str]:
    """Its name and value. The one for traces overrides the general one, and empty means unset."""
    for name in (f"{_PREFIX}TRACES_{suffix}", _PREFIX + suffix):
        if value := os.environ.get(name, "").strip():
            return name, value
    return _PREFIX + suffix, ""


def _url(send: str | bool) -> str:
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
    if parts.username is not None:
        raise SettingsError(f"{name} must not hold a login: use LOUDLY_SEND_TOKEN or {_PREFIX}HEADERS")
    # By its value, so that `export --to` can name the address that `send=True` used.
    exact = _variable("ENDPOINT") == (f"{_PREFIX}TRACES_ENDPOINT", text)
    path = parts.path or "/" if exact else parts.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE
    return parts._replace(path=path, fragment="").geturl()


def _headers() -> dict[str, str]:
    name, text = _variable("HEADERS")
    headers = {}
    for number, pair in enumerate(filter(str.strip, text.split(",")), 1):
        key, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and re.fullmatch(_HEADER_NAME, key, re.ASCII) and re.fullmatch("[ -~]*", value)):
            raise SettingsError(f"{name} must list name=value in printable ASCII: see entry {number}")
        headers[key.lower()] = value
    if token := os.environ.get("LOUDLY_SEND_TOKEN", "").strip():
        if not re.fullmatch("[ -~]+", token):
            raise SettingsError("LOUDLY_SEND_TOKEN must be one line of printable ASCII")
        headers["authorization"] = f"Bearer {token}"
    return headers


def _timeout() -> float:
    name, text = _variable("TIMEOUT")
    if text and not (re.fullmatch("[0-9]{1,9}", text) and int(text)):
        raise SettingsError(f"{name} must be a whole number of milliseconds above 0")
    return int(text or 10_000) / 1000


def _choice(suffix: str, default: str, other: str) -> str:
    name, text = _variable(suffix)
    chosen = text.lower() or default
    if chosen not in (default, other):
        why = ": loudly does not speak gRPC, so use the collector's HTTP port" if chosen == "grpc" else ""
        raise SettingsError(f"{name} must be {default} or {other}{why}")
    return chosen


def _tls() -> ssl.SSLContext:
    name, trusted = _variable("CERTIFICATE")
    try:
        context = ssl.create_default_context(cafile=trusted or None)
        name, own = _variable("CLIENT_CERTIFICATE")
        if own:
            # With no password given, OpenSSL would ask the terminal for one.
            context.load_cert_chain(own, _variable("CLIENT_KEY")[1] or None, password="")
    except OSError as error:
        raise SettingsError(f"{name} cannot be loaded as PEM: {error.strerror or error}") from None
    return context
