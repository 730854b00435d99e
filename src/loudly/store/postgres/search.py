"""A run's words in PostgreSQL's full-text search. They are cast, so no parser or dictionary changes them."""

from typing import Any

from loudly.store.rows import Rows
from loudly.store.tables import Database
from loudly.store.words import Sought

# A tsvector holds less than 1 MiB, so a run with more words is split over several rows.
_BYTES_A_ROW = 1_000_000


def records(place: int, rows: Rows) -> list[tuple[int, bool, str]]:
    """A run's rows in `words`. They have its terms too, so that one index answers a search with filters."""
    text, parts, start = " ".join([*rows.terms, rows.words, ""]).encode(), [], 0
    while start < len(text):
        end = text.rindex(b" ", start, start + _BYTES_A_ROW) + 1
        parts.append(text[start:end].decode())
        start = end
    return [(place, len(parts) > 1, part) for part in parts]


def select(db: Database, terms: set[str], search: Sought) -> tuple[str, list[Any]]:
    """Of the places of the runs that are found, with its parameters."""
    # The planner takes a run's words for cheap to read, and would read them all to find a rare one. This
    # setting and OFFSET leave it only the index.
    db.execute("SET LOCAL enable_seqscan = off")
    db.execute("SET LOCAL jit = off")
    # Any row of a split run may meet any one of these.
    clauses = sorted({*map(_clause, terms), *(_clause(w, p.id) for p in search.pieces for w in p.words)})
    # These are all in a run's first row.
    loose = " & ".join(map(_clause, [*sorted(terms), *search.loose]))
    sql = (
        "SELECT place FROM ("
        "SELECT place FROM words WHERE NOT is_split AND body @@ CAST(? AS tsquery) UNION ALL ("
        "SELECT place FROM words WHERE is_split AND body @@ CAST(? AS tsquery) UNION "
        "SELECT place FROM unnest(CAST(? AS tsquery[])) AS clause, "
        "LATERAL (SELECT place FROM words WHERE is_split AND body @@ clause OFFSET 0) AS met "
        "GROUP BY place HAVING COUNT(DISTINCT clause) = ?) OFFSET 0) AS found"
    )
    return sql, [f"({' & '.join(clauses)}) | ({loose})", loose, clauses, len(clauses)]


def _clause(word: str, id_start: str = "") -> str:
    return f"('{word}' | '{id_start}':*)" if id_start else f"'{word}'"
