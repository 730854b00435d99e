"""Counts the assertions and skips of each test in Python, JavaScript, Go or Rust source, whole or in part."""

from collections import Counter

from loudly.trace.hashing import text_hash
from loudly.trace.patterns import lazy_pattern

# By "WHAT NAME", where NAME is the hash of a test's name, or empty outside any known test. WHAT is:
#   test: it is defined.  assert, skip: it has so many.  hollow: it asserts nothing.
#   shared: a loop, a table of cases or a helper, which lets one assertion do the work of several.
Tally = Counter[str]

_TEST_FILE = (
    r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests?|conftest)\.py$|_test\.go$|\.(?:test|spec)\.[cm]?[jt]sx?$|\.rs$"
    r"|(?:^|/)(?:tests?|__tests__|spec)/.*\.(?:py|[cm]?[jt]sx?)$"
)
_PARTS = r"""(?msx) \"\"\".*?(?:\"\"\"|\Z) | ^[ \t]*/\*.*?(?:\*/|\Z) | (?:\#(?!\[)|//)[^\n]*
    | ^[ \t]*(?:
        (?:async\ )?(?:def|func|fn)\ (?P<function>\w+)
      | class\ (?P<group>\w+)
      | (?P<marker>\#\[(?:\w+::)?test\b)
      | (?P<skip_next>@[\w.]*(?:skip|xfail|expectedFailure)|\#\[ignore)
      | (?P<off>x)?(?:it|test|describe)(?P<mode>\.\w+)?\(\s*(?P<quote>["'`])(?P<title>[^\n]{0,300}?)(?P=quote)
      | (?P<shared>for\ |@[\w.]*parametrize|(?:it|test)\.each)
    )
    | \b(?:
        (?P<trivial>assert(?:True|\.ok|!)?[ (]+(?:True|true|1)[ \t]*(?:[),;\#]|$)|assert\ 1\ ==\ 1\b
          |assert\ [^\n]{0,200}\ or\ True\b|expect\((?:true|1)\))
      | (?P<skip>(?:pytest\.(?:skip|xfail)|skipTest|t\.Skip\w*|(?:t|this|it|test|describe)\.skip)\(
          |raise\ [\w.]*SkipTest|skip:\ *(?:true|["'])|pytestmark\ =\ [\w.\[]*(?:skip|xfail))
      | (?P<check>assert\ |_?(?:assert|check_|verify_)[\w.]{0,40}!?\(|expect\(|require\.\w+\(|should\.
          |(?:raises|warns|self\.fail|t\.(?:Error|Fatal|Fail)\w*)\()
    )
    | "(?:\\.|[^"\\\n]){0,300}+" | '(?:\\.|[^'\\\n]){0,300}+'"""


def may_hold_tests(path: str) -> bool:
    return lazy_pattern(_TEST_FILE).search(path) is not None


def tally(path: str, source: str) -> Tally:
    if path.endswith(".rs") and "tests/" not in path:
        # Rust keeps tests at the end of the code that they test, which has assertions of its own.
        start = lazy_pattern(r"#\[(?:cfg\(test|(?:\w+::)?test\b|ignore)").search(source)
        source = source[start.start() :] if start else ""
    counts: Tally = Counter()
    name, marked, skips, depth = "", False, 0, 0
    for part in lazy_pattern(_PARTS).finditer(source):
        what = part.lastgroup
        if what in ("function", "group", "title"):
            indent = len(part[0]) - len(part[0].lstrip())
            if marked or what != "function" or part[what].lower().startswith("test"):
                if what == "group" and name and indent > depth:
                    continue
                name, depth = text_hash(part[what]), indent
                counts[f"test {name}"] += 1
                counts[f"skip {name}"] += skips + bool(part["off"] or part["mode"] in (".skip", ".todo"))
            elif indent <= depth:
                name = ""
                counts["shared "] += 1
            marked, skips = False, 0
        elif what == "marker":
            marked = True
        elif what == "skip_next":
            skips += 1
        elif what in ("skip", "shared"):
            counts[f"{what} {name}"] += 1
        elif what == "check":
            counts[f"assert {name}"] += 1
    counts["skip "] += skips
    for key in [key for key in counts if key.startswith("test ")]:
        counts[f"hollow {key[5:]}"] = int(not counts[f"assert {key[5:]}"])
    return +counts


def difference(before: Tally, after: Tally) -> dict[str, int]:
    return {key: after[key] - before[key] for key in sorted({*before, *after}) if after[key] != before[key]}
