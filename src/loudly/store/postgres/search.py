"""A run's words in PostgreSQL's full-text search. They are cast, so no parser or dictionary changes them."""

from typing import Any

from loudly.store.rows import Rows
from loudly.store.tables import Database
from loudly.store.words import Clause, Query

# A tsvector holds less than 1 MiB, so a run with more words is split over several rows.
_BYTES_A_ROW = 1_000_000
# Those that meet all of so many clauses, each in any of their rows.
_SPLIT_RUNS = (
    "SELECT place FROM unnest(CAST(? AS tsquery[])) AS clause, "
    "LATERAL (SELECT place FROM words WHERE is_split AND body @@ clause OFFSET 0) AS met "
    "GROUP BY place HAVING COUNT(DISTINCT clause) = ?"
)


def records(place: int, rows: Rows) -> list[tuple[int, bool, str]]:
    """A run's rows in `words`. They have its terms too, so that one index answers a search with filters."""
    text, parts, start = " ".join([*rows.terms, rows.words, ""]).encode(), [], 0
    while start < len(text):
        end = text.rindex(b" ", start, start + _BYTES_A_ROW) + 1
        parts.append(text[start:end].decode())
        start = end
    return [(place, len(parts) > 1, part) for part in parts]


def select(db: Database, query: Query) -> tuple[str, list[Any]]:
    """Of the places of the runs that are found, with its parameters."""
    # The planner takes a run's words for cheap to read, and would read them all to find a rare one. This
    # setting and OFFSET leave it only the index.
    db.execute("SET LOCAL enable_seqscan = off")
    db.execute("SET LOCAL jit = off")
    spelled = [list(map(_tsquery, clauses)) for clauses in query]
    sql = (
        "SELECT place FROM (SELECT place FROM words WHERE NOT is_split AND body @@ CAST(? AS tsquery) "
        f"UNION ALL ({' UNION '.join([_SPLIT_RUNS] * len(spelled))}) OFFSET 0) AS found"
    )
    whole = " | ".join(f"({' & '.join(clauses)})" for clauses in spelled)
    return sql, [whole, *(value for clauses in spelled for value in (clauses, len(clauses)))]


def _tsquery(clause: Clause) -> str:
    return f"('{clause.word}' | '{clause.id_start}':*)" if clause.id_start else f"'{clause.word}'"
