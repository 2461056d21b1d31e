"""Backends that answer from a function, for runs of real lm-eval without a model."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lm_eval.api.model import LM

from lm_eval_mless.common.digest import seed_from


class Scripted(LM):
    """By default, right on every other request. Its log-likelihoods are a hash of what was asked."""

    tokenizer_name = "scripted"

    def __init__(self, answer=None):
        super().__init__()
        self.answer = answer or (lambda number, r: rf"\boxed{{{r.doc['answer']}}}" if number % 2 == 0 else "Hmm.")

    def generate_until(self, requests):
        self.requests = requests
        return [self.answer(number, request) for number, request in enumerate(requests)]

    def loglikelihood(self, requests):
        self.requests = requests
        return [(-(seed_from(r.args) % 1000) / 100, seed_from(r.args) % 2 == 0) for r in requests]

    loglikelihood_rolling = None

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        turns = "".join(f"<{turn['role']}>{turn['content']}</>" for turn in chat_history)
        return f"{turns}<assistant>" if add_generation_prompt else turns.removesuffix("</>")


def completion(text, finish="stop", **message):
    """A body that OpenAI's two protocols and Anthropic's can all read."""
    choice = {"index": 0, "text": text, "message": {"content": text, **message}, "finish_reason": finish}
    return {"choices": [choice], "content": [{"type": "text", "text": text}]}


@contextlib.contextmanager
def serving(answer=lambda request: completion(r"\boxed{43}"), models=None):
    """A server on loopback. Gives its URL, and the list of the requests that it gets.

    `answer` turns a request into a body, or into a status, a body and any headers.
    `models` is the list that it says it serves.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            answered = answer(request)
            self.reply(*answered if isinstance(answered, tuple) else (200, answered))

        def do_GET(self):
            self.reply(200 if models and self.path == "/v1/models" else 404, {"data": models})

        def reply(self, status, body, headers=()):
            self.send_response(status)
            for header in dict(headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/v1", requests
        running.shutdown()
