"""vLLM's paths on loopback, with a tiny model. The forms and limits are those of vLLM 0.32."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from helpers import tiny_model, tiny_tokenizer

BLOCK = 16


class MockVllm(ThreadingHTTPServer):
    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.name, self.context = str(name), 1024
        self.model, self.tokenizer = tiny_model(), tiny_tokenizer()
        self.to_logprobs = lambda logits: logits.log_softmax(-1)
        # Changes a completion's request, or gives the status with which it fails.
        self.meddle = lambda request: request
        self.requests, self.keys, self.lock, self._blocks = [], set(), threading.Lock(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, path, request):
        if path == "/v1/models":
            card = {"id": self.name, "root": self.name, "parent": None}
            return 200, {"data": [card | {"max_model_len": self.context}]}
        if path == "/version":
            return 200, {"version": "0.32.0"}
        if path == "/detokenize":
            return 200, {"prompt": self.tokenizer.decode(request["tokens"])}
        if path != "/v1/completions":
            return 404, {"detail": "Not Found"}
        self.requests.append(request)
        request = self.meddle(request)
        if isinstance(request, int):
            return request, {"error": {"message": "The engine is dead."}}
        if len(request.get("logprob_token_ids", ())) > 128:
            return 400, {"error": {"message": "greater than max allowed: 128"}}
        return 200, self._complete(request)

    def _complete(self, request):
        prompt = request["prompt"]
        with torch.inference_mode():
            values = self.to_logprobs(self.model(torch.tensor([prompt])).logits[0, -1])
        tokens = [int(values.argmax()), *request.get("logprob_token_ids", ())]
        top = {f"token_id:{token}": float(values[token]) for token in tokens}
        blocks = {(request["cache_salt"], *prompt[:n]) for n in range(BLOCK, len(prompt), BLOCK)}
        cached = BLOCK * len(blocks & self._blocks)
        self._blocks |= blocks
        return {
            "choices": [
                {"logprobs": None if request["logprobs"] is None else {"top_logprobs": [top]}}
            ],
            "usage": {
                "prompt_tokens": len(prompt),
                "prompt_tokens_details": {"cached_tokens": cached},
            },
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(None)

    def do_POST(self):
        self._reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _reply(self, request):
        with self.server.lock:
            self.server.keys.add(self.headers["Authorization"])
            status, document = self.server.answer(self.path, request)
        with suppress(ConnectionError):  # The client may have given up.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
