"""A run's tags as span attributes, both ways."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from loudly.importers.json_values import as_dict, as_list, decoded
from loudly.importers.spans.span import Span

_OWN = "loudly.tag."
# By tag, the attributes that hold it. The first is the standard one, which loudly writes.
_ATTRIBUTES = {
    "user": (
        *("user.id", "enduser.id", "gen_ai.user.id", "langfuse.user.id"),
        *("langsmith.metadata.user_id", "traceloop.association.properties.user_id"),
    ),
    "session": (
        *("session.id", "gen_ai.session.id", "langfuse.session.id"),
        *("langsmith.metadata.session_id", "traceloop.association.properties.session_id"),
    ),
    "conversation": (
        "gen_ai.conversation.id",
        *("langsmith.metadata.conversation_id", "langsmith.metadata.thread_id"),
    ),
    "env": ("deployment.environment.name", "deployment.environment", "langfuse.environment"),
}
_LABEL_LISTS = ("tag.tags", "langfuse.trace.tags", "langfuse.tags")
# The rest of a trace's metadata may be content, so it makes no tags.
_IN_METADATA = {
    "user": ("user_id", "userId"),
    "session": ("session_id", "sessionId"),
    "conversation": ("conversation_id", "thread_id"),
}
_TAG_OF = {attribute: tag for tag, attributes in _ATTRIBUTES.items() for attribute in attributes}
_SOURCES = frozenset((*_TAG_OF, *_LABEL_LISTS, "metadata", "langsmith.span.tags"))


def tag_attributes(tags: Mapping[str, str], *, root: bool) -> dict[str, str]:
    """Back ends look for the standard ones on every span. `metadata` is OpenInference's."""
    standard = {names[0]: tags[tag] for tag, names in _ATTRIBUTES.items() if tag in tags}
    if not (root and tags):
        return standard
    own = {_OWN + key: value for key, value in tags.items()}
    return standard | own | {"metadata": json.dumps(dict(tags), ensure_ascii=False)}


def tags_of_spans(spans: Iterable[Span]) -> dict[str, str]:
    """Where spans disagree the earliest wins, in whatever order they came. A span wins over a resource."""
    ordered = sorted(spans, key=lambda span: (span.start or 0, bool(span.parent_id), span.span_id))
    resources = {id(span.resource): span.resource for span in ordered}
    tags: dict[str, str] = {}
    for attributes in (*(span.attributes for span in ordered), *resources.values()):
        for key, value in tags_in(attributes).items():
            tags.setdefault(key, value)
    return tags


def tags_in(attributes: Mapping[str, Any]) -> dict[str, str]:
    # Most spans have no tags, and a model's has hundreds of attributes.
    if attributes.keys().isdisjoint(_SOURCES) and _OWN not in "".join(attributes):
        return {}
    tags = metadata_tags(attributes.get("metadata"))
    for name in _LABEL_LISTS:
        tags |= label_tags(attributes.get(name))
    if isinstance(listed := attributes.get("langsmith.span.tags"), str):
        tags |= label_tags(listed.split(","))
    tags |= named_tags({_TAG_OF[name]: attributes[name] for name in reversed(_TAG_OF) if name in attributes})
    return tags | named_tags({k.removeprefix(_OWN): v for k, v in attributes.items() if k.startswith(_OWN)})


def metadata_tags(metadata: Any) -> dict[str, str]:
    if not (found := metadata and as_dict(decoded(metadata))):
        return {}
    return named_tags(
        {tag: found[key] for tag, keys in _IN_METADATA.items() for key in reversed(keys) if found.get(key)}
    )


def label_tags(labels: Any) -> dict[str, str]:
    """A label such as "beta" is a tag with no value.

    >>> label_tags(["beta", "plan=pro"])
    {'beta': '', 'plan': 'pro'}
    """
    parts = (label.partition("=") for label in as_list(labels and decoded(labels)) if isinstance(label, str))
    return {key.strip(): value.strip() for key, _, value in parts if key.strip()}


def named_tags(values: Mapping[str, Any]) -> dict[str, str]:
    """Those that are text or a whole number."""
    texts = {key: str(value).strip() for key, value in values.items() if type(value) in (str, int)}
    return {key: text for key, text in texts.items() if key and text and "=" not in key}
