"""A chat endpoint on loopback that answers as a test tells it to."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shotorder.data.messages import text_of


@dataclass
class Response:
    body: str = "{}"
    status: int = 200
    delay: float = 0
    location: str | None = None
    has_retry_after: bool = True


# The server closes the connection without a word.
HANG_UP = Response(status=0)


def completion(text, finish="stop", delay=0, usage=None, model="mock", provider=None, **message):
    """`usage` is the tokens of the prompt, of the reply, and optionally their stated total."""
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    document = {"model": model, "choices": [choice]} | ({"provider": provider} if provider else {})
    if usage:
        names = "prompt_tokens", "completion_tokens", "total_tokens"
        document["usage"] = dict(zip(names, usage, strict=False))
    return Response(json.dumps(document), delay=delay)


def error(status, message, **fields):
    return Response(json.dumps({"error": {"message": message, **fields}}), status)


def tokens_of(messages):
    """Four bytes to a token, and four tokens for each turn's marks."""
    return sum(4 + len(text_of(each).encode()) // 4 for each in messages)


def tokens_after_truncating(messages, context):
    """As Ollama: drop the oldest messages but the system's and the last, then tokens."""
    kept = list(messages)
    for message in messages[:-1]:
        if tokens_of(kept) > context and message["role"] != "system":
            kept.remove(message)
    return min(tokens_of(kept), context)


class MockEndpoint(ThreadingHTTPServer):
    """`answer` maps a request's messages to a reply's text, or to a `Response`."""

    # With the default of 5, some of a run's first connections would wait for a second.
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda messages: "3"
        self.requests, self.keys, self.paths = [], set(), set()
        self.header_values = set()
        self.lock, self.busy, self.busiest = threading.Lock(), 0, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append(request)
            server.keys.update(filter(None, map(self.headers.get, ["Authorization", "api-key"])))
            server.paths.add(self.path)
            server.header_values.update(self.headers.values())
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
            response = server.answer(request["messages"])
        if isinstance(response, str):
            usage = tokens_of(request["messages"]), 1 + len(response) // 4
            response = completion(response, usage=usage, model=request["model"])
        time.sleep(response.delay)
        with server.lock:
            server.busy -= 1
        if response is HANG_UP:
            return
        with suppress(ConnectionError):  # The client may have given up.
            self.send_response(response.status)
            self.send_header("Content-Type", "application/json")
            if response.has_retry_after:
                self.send_header("retry-after-ms", "1")
            if response.location:
                self.send_header("Location", response.location)
            self.end_headers()
            self.wfile.write(response.body.encode())

    def log_message(self, *_):
        pass
