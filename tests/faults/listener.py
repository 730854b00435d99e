"""A server on loopback that keeps whatever is posted to it."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        elif self.headers["Content-Encoding"] == "br":
            # Sentry's choice where this package is installed.
            import brotli

            body = brotli.decompress(body)
        self.server.posts.append((self.path, str(self.headers).encode(), body))
        self.send_response(self.server.answer())
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts = []
        # Gives the status. The sender waits meanwhile.
        self.answer = lambda: 200
        self.url = f"http://127.0.0.1:{self.server_port}"

    def bodies(self, path):
        return [body for to, _, body in self.posts if to == path]


@contextmanager
def listening():
    with _Listener() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
