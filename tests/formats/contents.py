"""Where the fixtures lie, and what is noted of each run in them."""

import io
import json
from contextlib import redirect_stdout
from pathlib import Path

from loudly.cli.main import main
from loudly.rules.stored_run import check_run
from loudly.trace.runfile import to_document

HERE = Path(__file__).parent
# Only ever hashed, to name a folder in `.sent/`.
COLLECTOR = "https://collector.invalid/v1/traces"
# The budget ends it after one block, which leaves its journal.
COMPARE = ("compare", "shop.py:script", "shop.py:guess", "--task=Three mangoes?", "--answer=21.75")
COMPARE += ("--job=prices", "--times=2")
ONE_BLOCK = "--budget-seconds=0.000001"
DRAFT = "d" * 32
ALERTS = 'alerts = ["logging"]\n'


def command(*argv, statuses=(0,)):
    """What it printed."""
    with redirect_stdout(io.StringIO()) as printed:
        status = main(list(map(str, argv)))
    assert status in statuses, f"loudly {argv[0]} exited with {status}"
    return printed.getvalue()


def contents(run):
    report = check_run(run)
    return {
        "outcome": report.outcome,
        "findings": [[finding.rule, finding.step] for finding in report.findings],
        "notes": run.notes,
        "events": json.loads(json.dumps(to_document(run)["events"])),
    }
