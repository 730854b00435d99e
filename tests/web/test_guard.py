from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from story import Story

from loudly.store import run_files
from loudly.store.folder import FolderStore
from loudly.store.opening import open_store
from loudly.web.guard import MAX_BODY_BYTES


def ask(site, path="/", method="GET", body=None, **headers):
    """Sends the path as it is. Every response must carry the policy."""
    with closing(HTTPConnection(site.removeprefix("http://"))) as connection:
        connection.request(
            method, path, body, {key.replace("_", "-"): value for key, value in headers.items()}
        )
        response = connection.getresponse()
        policy = response.headers["Content-Security-Policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert response.headers["Referrer-Policy"] == "same-origin"
        return response.status, response.read().decode()


def test_only_loopback_names_are_answered(site):
    for host in ("localhost", "LOCALHOST:9", "[::1]:80"):
        assert ask(site, "/static/base.css", Host=host)[0] == 200
    for host in ("other.invalid", "localhost.other.invalid", "127.0.0.1@other.invalid", ""):
        assert ask(site, Host=host)[0] == 400


def test_writes_from_other_sites_are_refused(site):
    for origin in ("http://other.invalid", "null", "http://127.0.0.1"):
        assert ask(site, method="POST", Origin=origin)[0] == 403
    for relation in ("cross-site", "same-site"):
        assert ask(site, method="POST", Sec_Fetch_Site=relation)[0] == 403
    # These reach the list, which takes no writes.
    assert ask(site, method="POST")[0] == 405
    assert ask(site, method="POST", Origin=site, Sec_Fetch_Site="same-origin")[0] == 405


def test_bodies_are_capped_whether_or_not_they_declare_a_length(site):
    assert ask(site, method="POST", body=bytes(MAX_BODY_BYTES))[0] == 405
    assert ask(site, method="POST", Content_Length=str(MAX_BODY_BYTES + 1))[0] == 413
    assert ask(site, method="POST", body=iter([bytes(MAX_BODY_BYTES), b"x"]))[0] == 413


def test_no_address_leaves_the_store(site, tmp_path):
    run = Story(task="private").answer("3").build.finish()
    open_store().add(run)
    (tmp_path / "outside.jsonl").write_bytes(b"".join(run_files.lines(run)))
    for name in ("../../outside", "..%2F..%2Foutside", "..%5C..%5Coutside", "%00", "x" * 5000):
        assert ask(site, f"/runs/{name}")[0] == 404
    for name in ("../app.py", "%00", "x" * 5000):
        assert ask(site, f"/static/{name}")[0] == 404


def test_errors_are_pages(site, monkeypatch):
    status, text = ask(site, "/%3Cb%3E")
    assert status == 404 and "/&lt;b&gt;" in text and "See all runs" in text
    runs = Path(open_store().location, "runs")
    runs.mkdir(parents=True)
    (runs / "broken.jsonl").write_text("not a run\n")
    status, text = ask(site, "/runs/broken")
    assert status == 422 and "broken.jsonl" in text
    monkeypatch.setattr(FolderStore, "tallies", lambda _: 1 / 0)
    status, text = ask(site)
    assert status == 500 and "terminal" in text and "division" not in text
