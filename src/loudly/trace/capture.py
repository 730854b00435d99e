"""Raw values as they are stored: hashed whole, then redacted whole, and only then cut."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from loudly.settings import Privacy
from loudly.trace.cutting import cut, with_images_deflated
from loudly.trace.events import Mark, StepError, ToolSpec
from loudly.trace.hashing import (
    DATA_PREFIX,
    TAG_IN_JSON,
    StateHasher,
    digest,
    json_hash,
    sorted_json,
    text_hash,
    unique_hash,
)
from loudly.trace.redaction import Redactor
from loudly.trace.redaction.tagged_values import TagRedactor
from loudly.values import TAG, encode, to_text
from loudly.values.tags import cleaned, is_clean

# Bytes of one value: UTF-8 for text, JSON for anything else.
MAX_STORED = 1_000_000

# Too small to be cut, even once it is redacted.
_MAX_FLAT_SIZE = 10_000
# Characters of a tag's name or value.
_MAX_TAG = 1000
_IMAGE_IN_JSON = sorted_json({TAG: "image"})[1:-1]


class Stored(NamedTuple):
    data: Any
    # The hash and the size are those of the whole value: characters of text, or else bytes of JSON.
    hash: str
    size: int
    marks: tuple[Mark, ...] = ()


# For the paths of every tool call: a named tuple's own constructor runs Python, and takes twice as long.
_new = tuple.__new__


class Capture:
    """Turns one run's values into what may be written. No method raises."""

    def __init__(self, privacy: Privacy, warn: Callable[[str], object] | None = None) -> None:
        self.hashes_only = privacy.hashes_only
        self._redactor = Redactor(privacy.redact)
        self._on_warning = warn

    def text(self, text: str) -> Stored:
        """`data` is always a string. A lone surrogate is spelled out."""
        try:
            if type(text) is not str:
                text = str.__str__(text) if isinstance(text, str) else to_text(encode(text))
            try:
                raw = text.encode()
            except UnicodeEncodeError:
                raw, text = text.encode(errors="surrogatepass"), cleaned(text)
            if self.hashes_only:
                return Stored("", digest(raw), len(text), ("omitted",))
            shown = self._redactor.text(text)
            marks: tuple[Mark, ...] = () if shown is text else ("redacted",)
            if len(shown) > MAX_STORED // 4 and len(shown.encode()) > MAX_STORED:
                self._warn_of_cut()
                shown, marks = shown.encode()[:MAX_STORED].decode(errors="ignore"), (*marks, "cut")
            return _new(Stored, (shown, digest(raw), len(text), marks))
        except Exception as error:
            return self._failed("", error)

    def value(self, value: Any) -> Stored:
        """`data` is tagged data. None if it is omitted, or "" for a string."""
        if type(value) is str and (value.isascii() or is_clean(value)):
            return self.text(value)
        try:
            opaques: list[Any] = []
            data = encode(value, opaque=opaques.append)
            if isinstance(data, str):
                return self.text(data)
            stored = self._store(value, data, bool(opaques), None)
            return stored._replace(hash=text_hash(value)) if issubclass(type(value), str) else stored
        except Exception as error:
            return self._failed(None, error)

    def arguments(self, arguments: Mapping[Any, Any]) -> Stored:
        """`data` is always a plain dict of tagged data, by name."""
        try:
            named = dict(arguments)
            if not self.hashes_only and _is_flat(named) and len(raw := sorted_json(named)) <= _MAX_FLAT_SIZE:
                shown = self._redactor.data(named)
                marks = () if shown is named else ("redacted",)
                return _new(Stored, (shown, digest(DATA_PREFIX + raw), len(raw), marks))
            opaques: list[Any] = []
            data = encode(named, opaque=opaques.append)
            if TAG in data:
                named = _with_plain_names(named)
                data = encode(named)
            return self._store(named, data, bool(opaques), {})
        except Exception as error:
            return self._failed({}, error)

    def tagged(self, data: Any, empty: Any) -> Stored:
        """For data that is tagged already, which encoding again would change. If omitted, it is `empty`."""
        try:
            return self.text(data) if isinstance(data, str) else self._store(data, data, False, empty)
        except Exception as error:
            return self._failed(empty, error)

    def error(self, error: StepError) -> Stored:
        """Replaces the error's raw texts by what may be written, and returns its stored message."""
        message = self.text(error.message)
        error.message, error.hash = message.data, message.hash
        if self.hashes_only:
            error.cause, error.undefined = None, ""
        else:
            error.cause = error.cause and self.text(error.cause).data
            error.undefined = error.undefined and self.scrub(error.undefined)
        return message

    def stored_spec(self, tool: ToolSpec) -> ToolSpec:
        """From now on, what code passes by position to an argument with a secret name is redacted too."""
        self._redactor.know_tool(tool.name, tool.inputs)
        return replace(
            tool,
            name=self.scrub(tool.name),
            description=self.scrub(tool.description),
            inputs=self._schema(tool.inputs),
            output_schema=self._schema(tool.output_schema),
        )

    def scrub(self, text: str) -> str:
        """Redaction alone, for names and descriptions, which are kept even with `hashes_only`."""
        try:
            text = text if type(text) is str and text.isascii() else cleaned(str(text))
            return self._redactor.text(text, recurs=True)
        except Exception as error:
            self._failed("", error)
            return ""

    def tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        """A run's tags: a value is redacted for its own shape, and for a secret name."""
        shown = self.scrub_data({cleaned(key): cleaned(value) for key, value in tags.items()}) if tags else {}
        return {self.scrub(key)[:_MAX_TAG]: str(value)[:_MAX_TAG] for key, value in shown.items()}

    def scrub_data(self, data: Any) -> Any:
        """As `scrub`, for a description that is plain data, such as a tool's schema."""
        try:
            return self._redactor.data(data)
        except Exception as error:
            return self._failed({}, error).data

    def _schema(self, schema: Any) -> Any:
        """Redacted by its text alone: an argument that is called `password` keeps its description."""
        if isinstance(schema, dict):
            return {str(key): self._schema(value) for key, value in schema.items()}
        if isinstance(schema, (list, tuple)):
            return [self._schema(item) for item in schema]
        return schema if schema is None or isinstance(schema, int | float) else self.scrub(schema)

    def _store(self, value: Any, data: Any, has_opaques: bool, empty: Any) -> Stored:
        raw = sorted_json(data)
        whole = StateHasher().hash(value) if has_opaques else json_hash(data, raw)
        if self.hashes_only:
            return Stored(empty, whole, len(raw), ("omitted",))
        shown = TagRedactor(self._redactor, self._warn).data(data) if raw.find(TAG_IN_JSON) >= 0 else data
        shown = self._redactor.data(shown)
        marks: tuple[Mark, ...] = () if shown is data else ("redacted",)
        if has_opaques:
            marks += ("opaque",)
        size = len(raw if shown is data else sorted_json(shown))
        if size > MAX_STORED and _IMAGE_IN_JSON in raw:
            size = len(sorted_json(shown := with_images_deflated(shown)))
        if size > MAX_STORED:
            self._warn_of_cut()
            shown, marks = cut(shown, MAX_STORED), (*marks, "cut")
        return Stored(shown, whole, len(raw), marks)

    def _failed(self, empty: Any, error: Exception) -> Stored:
        # Only the error's type: its message may quote the value.
        self._warn(f"a value could not be stored ({type(error).__name__})")
        return Stored(empty, unique_hash(), 0, ("omitted",))

    def _warn_of_cut(self) -> None:
        self._warn(f"a value is larger than {MAX_STORED:,} bytes, and only its start is stored")

    def _warn(self, message: str) -> None:
        if self._on_warning is not None:
            # Warnings may be set to raise.
            with suppress(Exception):
                self._on_warning(message)


def _is_flat(arguments: dict[Any, Any]) -> bool:
    """Whether they are tagged data as they stand, as most arguments are."""
    for name, value in arguments.items():
        if type(name) is not str or len(name) > 1000 or not name.isascii() or name == TAG:
            return False
        kind = type(value)
        if kind is str:
            if not value.isascii() or len(value) > _MAX_FLAT_SIZE:
                return False
        elif kind is int:
            if value.bit_length() >= 64:
                return False
        elif kind is not bool and value is not None:
            return False
    return True


def _with_plain_names(arguments: dict[Any, Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, value in arguments.items():
        name = cleaned(to_text(encode(key)))
        if len(name) > 1000:
            name = text_hash(name)
        while name == TAG or name in named:
            name += "_"
        named[name] = value
    return named
