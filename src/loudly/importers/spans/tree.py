"""One trace as a tree of agents, steps, model calls and tool calls, each of them once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from loudly.importers.messages import Message
from loudly.importers.spans.attributes import Kind, cut_short, kind_of, reply_of, text, tool_name, usage
from loudly.importers.spans.dialects import with_standard_attributes
from loudly.importers.spans.span import BadSpans, Span
from loudly.trace.events import CutShort
from loudly.trace.usage import Usage, with_cost

MAX_DEPTH = 200
_BY_START = attrgetter("start")


class Node(Struct):
    span: Span
    # In a finished tree, "other" is a call that the application made itself, outside any agent.
    kind: Kind
    children: list["Node"] = []
    # Known only from its children: the span never ended, or was not exported.
    missing: bool = False
    # Of a model call, from all the spans that saw it.
    reply: Message | None = None
    usage: Usage = Usage()
    cut_short: CutShort | None = None

    @property
    def start(self) -> int:
        return self.span.start or 0

    def of_kind(self, kind: Kind) -> list["Node"]:
        return [child for child in self.children if child.kind == kind]

    def walk(self) -> Iterator["Node"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.children)


class Branch(NamedTuple):
    # Empty for the roots, and else the id of a parent that the trace lacks.
    parent_id: str
    nodes: list[Node]


def branches(spans: Iterable[Span], *, from_service: bool = False) -> list[Branch]:
    """The outermost agents and calls of a trace, by their parent, oldest first.

    `from_service`: the calls within one wrapper stay together, whatever their own times say. LangSmith may
    date a tool after the model call that read its result, but its chains are in order.
    """
    unique = _unique(spans)
    known = {span.span_id for span in unique}
    below: dict[str, list[Span]] = defaultdict(list)
    for span in unique:
        below["" if span.parent_id == span.span_id else span.parent_id].append(span)
    found = [
        Branch(parent, _nodes(parent, below, 0, from_service))
        for parent in list(below)
        if parent not in known
    ]
    # Spans that are each other's ancestors hang from no root.
    found += [Branch("", _nodes(parent, below, 0, from_service)) for parent in list(below)]
    return sorted((branch for branch in found if branch.nodes), key=lambda branch: branch.nodes[0].start)


def top_agent(tops: list[Node]) -> tuple[Node, list[Node]]:
    """The run's own agent, made up where no span stands for it, and the application's calls around it."""
    tops = _under_their_tools(_without_twins(sorted(tops, key=_BY_START)))
    # An application may call its own span an agent. If it has steps in it, they are the real agent's.
    while len(tops) == 1 and _only_wraps(tops[0]):
        tops = tops[0].children
    agents = [node for node in tops if node.kind == "agent"]
    if _is_application(tops):
        tops = [node if node.kind == "agent" else Node(node.span, "other", [node]) for node in tops]
        if len(agents) == 1:
            return agents[0], [node for node in tops if node.kind == "other"]
    return stand_in("", "agent", tops), []


def _is_application(nodes: list[Node]) -> bool:
    """Whether code runs these agents. If a model among them asks for tools, that model runs them."""
    agents = [node for node in nodes if node.kind == "agent"]
    if not agents or any(node.reply and node.reply.requests for node in nodes):
        return False
    kinds = {node.kind for node in nodes}
    return "step" not in kinds and ("tool" not in kinds or all(agent.of_kind("step") for agent in agents))


def _only_wraps(node: Node) -> bool:
    if node.kind != "agent" or node.missing or node.span.status == "error":
        return False
    agents = node.of_kind("agent")
    return len(agents) == 1 and bool(agents[0].of_kind("step")) and _is_application(node.children)


def _unique(spans: Iterable[Span]) -> list[Span]:
    """A span that was sent again is kept once. Different spans that share an id are all kept."""
    kept: dict[tuple[str, str, int | None], Span] = {}
    for span in spans:
        key = (span.span_id, span.name, span.start)
        other = kept.get(key)
        if not other or (span.end or 0, len(span.attributes)) > (other.end or 0, len(other.attributes)):
            kept[key] = span
    return sorted(kept.values(), key=lambda span: (span.start or 0, span.end or 0))


def _nodes(parent: str, below: dict[str, list[Span]], depth: int, from_service: bool) -> list[Node]:
    if depth > MAX_DEPTH:
        raise BadSpans(f"spans are nested deeper than the limit of {MAX_DEPTH}")
    if parent not in below:
        return []
    nodes: list[Node] = []
    for span in below.pop(parent):
        kind, children = kind_of(span), _nodes(span.span_id, below, depth + 1, from_service)
        if kind == "other":
            nodes += children
            continue
        node = Node(span := with_standard_attributes(span, kind), kind, children)
        if kind == "model":
            node.reply, node.usage = reply_of(span), usage(span)
            node.cut_short = (node.reply.cut_short if node.reply else None) or cut_short(span)
        nodes += _simplified(node, from_service)
    return _without_twins(nodes if from_service else sorted(nodes, key=_BY_START))


def _simplified(node: Node, from_service: bool) -> list[Node]:
    """Without the wrappers that frameworks and a second instrumentor put around the same work."""
    span, children = node.span, node.children
    if node.kind == "model":
        inner = node.of_kind("model")
        if not inner:
            node.children = []
            return [node, *children]
        # Only the innermost calls count, since a wrapper repeats their tokens.
        if len(inner) == 1:
            _complete(inner[0], node)
        elif not any(model.usage for model in inner):
            inner[-1].usage = node.usage
        return children
    if len(children) == 1 and children[0].kind == node.kind:
        only = children[0]
        if node.kind == "agent" or (node.kind == "tool" and tool_name(span) == tool_name(only.span)):
            # Of a service's two rows the outer is kept, since the ids of stored runs hash its id.
            only.span = _merged(span, only.span) if from_service else _merged(only.span, span)
            return children
    if node.kind == "agent":
        # LangChain's instrumentor calls any chain with "agent" in its name an agent. A real one's
        # span is often named after its `run` method.
        if not children and span.parent_id and not span.name.endswith(".run"):
            return []
        # So too LangGraph's node that asks the model, whose tools run in the next node.
        if [child.kind for child in children] == ["model"] and '"langgraph_node"' in text(span, "metadata"):
            return children
        node.children = _under_their_tools(children)
    return [node]


def _complete(model: Node, twin: Node) -> None:
    """Two instrumentors saw one call, and either may have seen more of it."""
    model.span = _merged(model.span, twin.span)
    model.reply = max(model.reply, twin.reply, key=_completeness)
    model.usage = with_cost(model.usage or twin.usage, model.usage.cost, twin.usage.cost)
    model.cut_short = model.cut_short or twin.cut_short


def _completeness(reply: Message | None) -> tuple[bool, ...]:
    if reply is None:
        return ()
    if reply.requests:
        return True, all(request.id for request in reply.requests)
    return False, bool(reply.text)


def _merged(span: Span, other: Span) -> Span:
    known = {key: value for key, value in span.attributes.items() if value is not None}
    return replace(span, attributes=other.attributes | known)


def _covers(outer: Span, inner: Span) -> bool:
    if not (outer.start and outer.end and inner.start and inner.end):
        return False
    return outer.start <= inner.start and inner.end <= outer.end


def _without_twins(nodes: list[Node]) -> list[Node]:
    """A framework's instrumentor and the provider's may each make a span of one model call."""
    kinds = [node.kind for node in nodes]
    if "model" not in kinds or (kinds.count("model") == 1 and "agent" not in kinds):
        return nodes
    # The provider's span often hangs higher in the tree than the framework's, beside the whole agent.
    inside = (below for node in nodes if node.kind == "agent" for below in node.of_kind("model"))
    own = {id(node) for node in nodes}
    twins: set[int] = set()
    last: Node | None = None
    for node in sorted([*inside, *(node for node in nodes if node.kind == "model")], key=_BY_START):
        if last and id(node) in own and _are_twins(last, node):
            _complete(last, node)
            twins.add(id(node))
        else:
            last = node
    return [node for node in nodes if id(node) not in twins]


def _are_twins(outer: Node, inner: Node) -> bool:
    if outer.span.name == inner.span.name or not _covers(outer.span, inner.span):
        return False
    # Two calls that merely ran side by side differ in what they used.
    # Instrumentors disagree on whether cached tokens count, so those tell nothing.
    used = (outer.usage, inner.usage)
    if all(used) and used[0].tokens != used[1].tokens and not any(u.cached or u.cache_written for u in used):
        return False
    one, other = outer.reply, inner.reply
    if not one or not other:
        return True
    return one.text == other.text and len(one.requests) == len(other.requests)


def _under_their_tools(nodes: list[Node]) -> list[Node]:
    """Some instrumentors put an agent that another uses as a tool beside it, and not under the call."""
    kept: list[Node] = []
    free: list[Node] = []
    for node in nodes:
        while node.kind == "agent" and free and (free[0].span.end or 0) < node.start:
            del free[0]
        calls = free[:64] if node.kind == "agent" else []
        around = [call for call in calls if not call.children and _covers(call.span, node.span)]
        if around:
            min(around, key=lambda call: call.span.end or 0).children.append(node)
        else:
            kept.append(node)
            free += node.of_kind("tool")
    return kept


def stand_in(span_id: str, kind: Kind, children: list[Node]) -> Node:
    """For a span that is known only from its children."""
    oldest = children[0].span
    span = Span(trace_id=oldest.trace_id, span_id=span_id, start=oldest.start, resource=oldest.resource)
    return Node(span, kind, children, missing=True)
