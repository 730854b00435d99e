"""OpenAI's chat completions and responses on loopback, answered from a script."""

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
RESPONSE_USAGE = {
    "input_tokens": INPUT,
    "output_tokens": OUTPUT,
    "total_tokens": INPUT + OUTPUT,
    "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        script = self.server.script
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/responses"):
            self._respond(script, request)
        else:
            self._complete(script, request)

    def _respond(self, script, request):
        """A turn that is a list is sent as the output, item for item."""
        script.requests.append(request)
        output = turn = script.next(
            [str(item.get("content") or item.get("output")) for item in request["input"]]
        )
        if not isinstance(turn, list):
            output = [] if turn.text is None else [message_item(turn.text)]
            output += [
                {
                    "type": "function_call",
                    "call_id": script.call_id(),
                    "name": name,
                    "arguments": json.dumps(given),
                }
                for name, given in turn.calls
            ]
        body = {"id": f"resp_{len(script.seen)}", "object": "response", "created_at": 1, "model": MODEL}
        body |= {"status": "completed", "output": output, "usage": RESPONSE_USAGE}
        if getattr(turn, "finish_reason", None):
            body |= {"status": "incomplete", "incomplete_details": {"reason": turn.finish_reason}}
        if request.get("stream"):
            event = {"type": f"response.{body['status']}", "sequence_number": 0, "response": body}
            self._send("text/event-stream", f"data: {json.dumps(event)}\n\n")
        else:
            self._send("application/json", json.dumps(body))

    def _complete(self, script, request):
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
