"""A run told in a few lines, for the tests of rules.

story = Story(writes=["save"]).step("save('a')").call("save", "Error: disk full", text="a").answer("Saved.")
assert story.rules() == [("silent-success", "error")]
"""

from loudly import settings
from loudly.importers.builder import RunBuilder
from loudly.importers.source import Source
from loudly.rules.checker import Checker
from loudly.rules.stored_run import check_run
from loudly.trace.events import FileChange, ToolSpec


class Story:
    def __init__(self, *, task="Do the job.", tools=(), lacks=(), **options):
        """`tools` are names or ToolSpecs. `options` are those of `watch`. `build` is the RunBuilder."""
        specs = [ToolSpec(name=tool) if isinstance(tool, str) else tool for tool in tools]
        self.options = options
        self.build = RunBuilder(Source("story", b""), "story", task=task, tools=specs)
        self.build.lack(*lacks)

    def step(self, code=None, *, reply=None, tokens=100):
        self.build.start_step()
        self.build.model(reply if reply is not None else code, tokens=tokens)
        if code is not None:
            self.build.code(code)
        return self

    def call(self, tool, result, /, **arguments):
        """A result that is an exception was raised."""
        call = self.build.tool_call(tool, arguments)
        if isinstance(result, BaseException):
            self.build.tool_error(call, str(result), raised=type(result).__name__)
        else:
            self.build.tool_result(call, result)
        return self

    def end(self, output="", *, error=None, error_class=None):
        self.build.end_step(output, error=error, error_class=error_class)
        return self

    def file(self, path, change, content_hash=""):
        self.build._build.emit(FileChange(path=path, change=change, content_hash=content_hash))
        return self

    def message(self, text):
        self.build.message(text)
        return self

    def answer(self, answer, *, made_up=False):
        self.build.answer(answer, made_up=made_up)
        return self

    def report(self):
        report = check_run(self.build.finish(), self.options)
        assert not [gap for gap in report.not_checked if "crashed" in gap.reason], report.not_checked
        return report

    def findings(self, rule=None):
        return [finding for finding in self.report().findings if rule in (None, finding.rule)]

    def rules(self):
        return [(finding.rule, finding.severity) for finding in self.findings()]

    def trip(self):
        """The finding that would have stopped the live run."""
        checker = Checker(settings.load(self.options).options, live=True)
        return next(filter(None, map(checker.see, self.build.finish().events)), None)
