"""OpenAI's chat completions on loopback, answered from a script."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from frameworks.script import CACHED, INPUT, MODEL, OUTPUT

USAGE = {
    "prompt_tokens": INPUT,
    "completion_tokens": OUTPUT,
    "total_tokens": INPUT + OUTPUT,
    "prompt_tokens_details": {"cached_tokens": CACHED},
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        script = self.server.script
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = script.next([str(message.get("content")) for message in request["messages"]])
        calls, text = turn.calls, turn.text
        if not calls and any(tool["function"]["name"] == "final_answer" for tool in request.get("tools", ())):
            calls, text = [("final_answer", {"answer": text})], None
        message = {"role": "assistant", "content": text}
        if calls:
            functions = [{"name": name, "arguments": json.dumps(given)} for name, given in calls]
            message["tool_calls"] = [
                {"index": at, "id": script.call_id(), "type": "function", "function": function}
                for at, function in enumerate(functions)
            ]
        ending = {"index": 0, "finish_reason": turn.finish_reason or ("tool_calls" if calls else "stop")}
        head = {"id": f"reply-{len(script.seen)}", "created": 1, "model": MODEL, "object": "chat.completion"}
        if request.get("stream"):
            head["object"] += ".chunk"
            chunks = [
                {"choices": [{"index": 0, "delta": message}]},
                {"choices": [{**ending, "delta": {}}]},
                {"choices": [], "usage": USAGE},
            ]
            lines = [*(json.dumps(head | chunk) for chunk in chunks), "[DONE]"]
            self._send("text/event-stream", "".join(f"data: {line}\n\n" for line in lines))
        else:
            body = head | {"choices": [{**ending, "message": message}], "usage": USAGE}
            self._send("application/json", json.dumps(body))

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(script):
    """Gives the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script = script
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
