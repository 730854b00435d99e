"""The tables, as numbered steps. Add a step at the end, and never change one that has been released."""

from loudly.store.tables import Database
from loudly.trace.errors import Unreadable


def _new_sums(table: str, *columns: str) -> str:
    """Adds columns to a table, and to its two tallies of schema 3."""
    return "".join(
        f"ALTER TABLE {name} ADD COLUMN {column} BIGINT NOT NULL DEFAULT 0;"
        for name in (table, f"weekly_{table}", f"weekly_{table}_of_all_jobs")
        for column in columns
    )


# Shared by all databases. {place} is the type of a 64-bit key.
MIGRATIONS = {
    1: """
    CREATE TABLE runs (
        place {place} PRIMARY KEY, id TEXT NOT NULL UNIQUE, job TEXT NOT NULL, outcome TEXT NOT NULL,
        week TEXT NOT NULL, started DOUBLE PRECISION, ended DOUBLE PRECISION NOT NULL, report TEXT NOT NULL,
        coded INTEGER NOT NULL, worked_around INTEGER NOT NULL);
    CREATE TABLE findings (
        place BIGINT, number INTEGER, rule TEXT NOT NULL, severity TEXT NOT NULL, tool TEXT NOT NULL,
        finding TEXT NOT NULL, habit TEXT NOT NULL, places BIGINT, tokens BIGINT, ms BIGINT,
        hidden_failures BIGINT, refetches BIGINT, PRIMARY KEY (place, number));
    CREATE INDEX findings_by_tool ON findings (tool, rule, place);
    CREATE TABLE tools (
        place BIGINT, tool TEXT, spec_hash TEXT NOT NULL,
        calls BIGINT, failures BIGINT, result_size BIGINT, ms BIGINT, results BIGINT, sized BIGINT,
        counted INTEGER, used INTEGER, used_in_code INTEGER, unseen INTEGER, troubled INTEGER,
        errors INTEGER, worked_around INTEGER, PRIMARY KEY (place, tool));
    CREATE TABLE specs (hash TEXT PRIMARY KEY, spec TEXT NOT NULL);
    CREATE TABLE weekly_runs (
        week TEXT, job TEXT, outcome TEXT, runs BIGINT NOT NULL, coded BIGINT NOT NULL,
        worked_around BIGINT NOT NULL, PRIMARY KEY (week, job, outcome));
    CREATE TABLE weekly_findings (
        week TEXT, job TEXT, rule TEXT, tool TEXT, habit TEXT, runs BIGINT NOT NULL, findings BIGINT NOT NULL,
        places BIGINT NOT NULL, tokens BIGINT NOT NULL, ms BIGINT NOT NULL, hidden_failures BIGINT NOT NULL,
        refetches BIGINT NOT NULL, PRIMARY KEY (week, job, rule, tool, habit));
    CREATE TABLE weekly_tools (
        week TEXT, job TEXT, tool TEXT, spec_hash TEXT, runs BIGINT NOT NULL, calls BIGINT NOT NULL,
        failures BIGINT NOT NULL, result_size BIGINT NOT NULL, ms BIGINT NOT NULL, results BIGINT NOT NULL,
        sized BIGINT NOT NULL, counted BIGINT NOT NULL, used BIGINT NOT NULL, used_in_code BIGINT NOT NULL,
        unseen BIGINT NOT NULL, troubled BIGINT NOT NULL, errors BIGINT NOT NULL,
        worked_around BIGINT NOT NULL, PRIMARY KEY (week, job, tool, spec_hash))
    """,
    2: "ALTER TABLE runs ADD COLUMN task TEXT NOT NULL DEFAULT ''",
    3: """
    CREATE TABLE weekly_findings_of_all_jobs AS SELECT week, rule, tool, habit, runs, findings, places,
        tokens, ms, hidden_failures, refetches FROM weekly_findings WHERE 1 = 0;
    CREATE UNIQUE INDEX findings_of_all_jobs ON weekly_findings_of_all_jobs (week, rule, tool, habit);
    INSERT INTO weekly_findings_of_all_jobs SELECT week, rule, tool, habit, SUM(runs), SUM(findings),
        SUM(places), SUM(tokens), SUM(ms), SUM(hidden_failures), SUM(refetches)
        FROM weekly_findings GROUP BY week, rule, tool, habit;
    CREATE TABLE weekly_tools_of_all_jobs AS SELECT week, tool, spec_hash, runs, calls, failures, result_size,
        ms, results, sized, counted, used, used_in_code, unseen, troubled, errors, worked_around
        FROM weekly_tools WHERE 1 = 0;
    CREATE UNIQUE INDEX tools_of_all_jobs ON weekly_tools_of_all_jobs (week, tool, spec_hash);
    INSERT INTO weekly_tools_of_all_jobs SELECT week, tool, spec_hash, SUM(runs), SUM(calls), SUM(failures),
        SUM(result_size), SUM(ms), SUM(results), SUM(sized), SUM(counted), SUM(used), SUM(used_in_code),
        SUM(unseen), SUM(troubled), SUM(errors), SUM(worked_around)
        FROM weekly_tools GROUP BY week, tool, spec_hash;
    CREATE TABLE weekly_runs_of_all_jobs AS SELECT week, outcome, runs, coded, worked_around
        FROM weekly_runs WHERE 1 = 0;
    CREATE UNIQUE INDEX runs_of_all_jobs ON weekly_runs_of_all_jobs (week, outcome);
    INSERT INTO weekly_runs_of_all_jobs SELECT week, outcome, SUM(runs), SUM(coded), SUM(worked_around)
        FROM weekly_runs GROUP BY week, outcome;
    CREATE INDEX weeks_of_a_job ON weekly_runs (job, week);
    CREATE INDEX tool_versions ON weekly_tools (job, tool, week, spec_hash)
    """,
    # Trials have tallies of their own. Runs move there when they are checked again, as after any upgrade.
    4: _new_sums("runs", "tokens", "with_tokens", "microdollars", "with_cost", "ms", "with_time")
    + _new_sums("findings", "microdollars", "priced_tokens")
    + _new_sums("tools", "nudges", "heeded", "unheeded")
    + """
    ALTER TABLE runs ADD COLUMN trial INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX trials ON runs (place) WHERE trial = 1;
    CREATE TABLE weekly_runs_of_trials AS SELECT * FROM weekly_runs WHERE 1 = 0;
    CREATE UNIQUE INDEX runs_of_trials ON weekly_runs_of_trials (week, job, outcome);
    CREATE TABLE weekly_findings_of_trials AS SELECT * FROM weekly_findings WHERE 1 = 0;
    CREATE UNIQUE INDEX findings_of_trials ON weekly_findings_of_trials (week, job, rule, tool, habit);
    CREATE TABLE weekly_tools_of_trials AS SELECT * FROM weekly_tools WHERE 1 = 0;
    CREATE UNIQUE INDEX tools_of_trials ON weekly_tools_of_trials (week, job, tool, spec_hash)
    """,
}

SQLITE_MIGRATIONS = {
    1: """
    CREATE VIRTUAL TABLE terms USING fts5 (body, tokenize = ascii, detail = none, columnsize = 0);
    CREATE TABLE files (
        id TEXT PRIMARY KEY, stamp TEXT NOT NULL, time REAL NOT NULL, modified REAL NOT NULL,
        watch TEXT NOT NULL, fault TEXT) WITHOUT ROWID;
    CREATE TABLE seen (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE INDEX watched_files ON files (id) WHERE watch <> ''
    """,
}

# `body` is the run file, and `rules` the fingerprint of the rules that last checked it.
# Spans are compressed only where PostgreSQL has lz4: see `postgres/tables.py`.
POSTGRES_MIGRATIONS = {
    1: """
    CREATE TABLE terms (place BIGINT PRIMARY KEY, body text[] NOT NULL);
    CREATE INDEX runs_by_term ON terms USING gin (body);
    CREATE TABLE bodies (
        id TEXT PRIMARY KEY, stored DOUBLE PRECISION NOT NULL, rules TEXT NOT NULL, fault TEXT,
        body BYTEA NOT NULL);
    CREATE INDEX bodies_by_rules ON bodies (rules);
    CREATE INDEX damaged_bodies ON bodies (id) WHERE fault IS NOT NULL;
    ALTER TABLE inbox_spans ALTER body SET STORAGE EXTERNAL
    """,
    # `words` is filled when the runs are checked again, as they are after any upgrade. `review_drafts` cannot
    # be rebuilt, so a later step must keep its rows. A folder store has them as files.
    4: """
    CREATE TABLE words (place BIGINT NOT NULL, is_split BOOLEAN NOT NULL, body tsvector NOT NULL);
    CREATE INDEX words_of_a_run ON words (place);
    CREATE INDEX runs_by_word ON words USING gin (body) WHERE NOT is_split;
    CREATE INDEX split_runs_by_word ON words USING gin (body) WHERE is_split;
    CREATE TABLE review_drafts (key TEXT PRIMARY KEY, saved BOOLEAN NOT NULL, body BYTEA NOT NULL);
    CREATE INDEX unsaved_drafts ON review_drafts (key) WHERE NOT saved
    """,
}

# Unlike an index, an inbox cannot be rebuilt: a step must keep its spans, and convert their bodies if `Span`
# changes. It is a file of its own beside a folder store, and part of a shared one.
INBOX_MIGRATIONS = {
    1: """
    CREATE TABLE inbox_traces (
        trace_id TEXT PRIMARY KEY, size BIGINT NOT NULL, built BIGINT NOT NULL, rooted INTEGER NOT NULL,
        touched DOUBLE PRECISION NOT NULL, due DOUBLE PRECISION, failures INTEGER NOT NULL,
        events BIGINT NOT NULL, events_to_beat BIGINT NOT NULL);
    CREATE INDEX inbox_due ON inbox_traces (due) WHERE due IS NOT NULL;
    CREATE INDEX inbox_kept ON inbox_traces (touched) WHERE size > 0;
    CREATE INDEX inbox_emptied ON inbox_traces (touched) WHERE size = 0;
    CREATE TABLE inbox_keys (trace_id TEXT, span_key TEXT, PRIMARY KEY (trace_id, span_key));
    CREATE TABLE inbox_spans (
        trace_id TEXT, size_before BIGINT, body {bytes} NOT NULL, PRIMARY KEY (trace_id, size_before))
    """,
    # An alert's key stands for a run, destination, rule and tool, and its topic for the same with the job in
    # place of the run. A row that is not due only stops the same alert from being raised again. `body` is an
    # `Alert` as JSON, so a new field of that class needs a default.
    4: """
    CREATE TABLE alerts (
        key TEXT PRIMARY KEY, topic TEXT NOT NULL, body {bytes} NOT NULL, held_back BIGINT NOT NULL,
        failures INTEGER NOT NULL, raised DOUBLE PRECISION NOT NULL, due DOUBLE PRECISION);
    CREATE INDEX alerts_due ON alerts (due) WHERE due IS NOT NULL;
    CREATE TABLE alert_topics (
        topic TEXT PRIMARY KEY, raised DOUBLE PRECISION NOT NULL, held_back BIGINT NOT NULL)
    """,
}

VERSION = max(MIGRATIONS | SQLITE_MIGRATIONS | POSTGRES_MIGRATIONS | INBOX_MIGRATIONS)


def migrate_sqlite_index(db: Database, version: int) -> None:
    _take_steps(db, version, (MIGRATIONS, SQLITE_MIGRATIONS), {"{place}": "INTEGER"})


def migrate_sqlite_inbox(db: Database, version: int) -> None:
    _take_steps(db, version, (INBOX_MIGRATIONS,), {"{bytes}": "BLOB"})


def migrate_postgres(db: Database, version: int) -> None:
    # Text sorts as in SQLite and Python, whatever the database's locale.
    types = {"{place}": "BIGINT", "{bytes}": "BYTEA", " TEXT": ' TEXT COLLATE "C"'}
    _take_steps(db, version, (MIGRATIONS, INBOX_MIGRATIONS, POSTGRES_MIGRATIONS), types)


def supported(version: int, location: str) -> int:
    """The version, unless it is a later loudly's."""
    if version > VERSION:
        raise Unreadable(location, "a later loudly made this store: upgrade loudly")
    return version


def _take_steps(db: Database, version: int, parts: tuple[dict[int, str], ...], types: dict[str, str]) -> None:
    """Those after `version`."""
    for number in range(version + 1, VERSION + 1):
        script = ";".join(steps.get(number, "") for steps in parts)
        for name, spelling in types.items():
            script = script.replace(name, spelling)
        for statement in filter(str.strip, script.split(";")):
            db.execute(statement)
