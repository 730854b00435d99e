"""Which tools a run used: as they were recorded, or as its code shows where calls were not."""

from loudly.rules.analysis.code_outline import outline
from loudly.rules.analysis.contents import is_partial
from loudly.rules.analysis.english import word_set
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.trace.events import AgentStart, Code, ToolCall
from loudly.trace.roles import role_of

# Through these, code reaches the world without a tool.
_OUTWARD_MODULES = word_set(
    "requests httpx urllib urllib3 aiohttp http socket subprocess sqlite3 sqlalchemy smtplib wikipedia "
    "yfinance selenium playwright helium datasets boto3 duckduckgo_search ddgs"
)
_READING_CALLS = word_set("open urlopen listdir glob load load_workbook")


class ActivityFold(Rule):
    """The base of rules that hold an agent's words against what it did."""

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        # Tools and managed agents, in the order of their first use.
        self.ran: dict[str, None] = {}
        self.defined: set[str] = set()
        self.reaches_out = False
        self._code_is_partial = False

    def on_tool_call(self, call: ToolCall) -> None:
        if call.role is None:
            self.ran[call.tool] = None

    def on_agent(self, start: AgentStart) -> None:
        self.ran[start.name] = None

    def on_code(self, code: Code) -> None:
        self._code_is_partial |= is_partial(code)
        shape = outline(code.code)
        self.defined |= shape.defined
        tools = self.tools_in(code)
        self.reaches_out |= not _OUTWARD_MODULES.isdisjoint(shape.modules)
        for name in shape.calls - tools:
            self.reaches_out |= name in _READING_CALLS or name.startswith("read_")
        if self.run.lacks("tool-calls"):
            self.ran |= dict.fromkeys(sorted(tools))

    def tools_in(self, code: Code) -> set[str]:
        """A function that is called and comes from nowhere must be a tool."""
        shape = outline(code.code)
        names = (shape.functions | (shape.names & self.run.tools.keys())) - self.defined
        return {name for name in names if role_of(name) is None}

    def is_blind(self) -> bool:
        """Whether tools may have run that neither the events nor the code show."""
        return self.run.hides("tool-calls") or (self.run.lacks("tool-calls") and self._code_is_partial)
