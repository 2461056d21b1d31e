"""Times the wait until a server gets its first request, under plain lm-eval and under `mless-run`.

python benchmarks/start.py
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

TASK = {
    "task": "sums",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "{{question}}",
    "doc_to_target": "{{answer}}",
    "generation_kwargs": {"until": ["\n"], "do_sample": False},
    "metric_list": [{"metric": "exact_match"}],
}

arrivals: list[tuple[str, float]] = []
"""The model that each request named, and when it came."""


class Server(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        arrivals.append((json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"], time.time()))
        self.send_response(200)
        self.end_headers()
        choice = {"index": 0, "message": {"content": "2"}, "text": "2", "finish_reason": "stop"}
        self.wfile.write(json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def wait_of(command: str) -> float:
    """Run a command, and give the seconds until its first request."""
    arrivals.clear()
    started = time.time()
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return arrivals[0][1] - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--problems", type=int, default=40, help="the size of the task")
    parser.add_argument("--tokenizer", help="ask a completions server with this tokenizer, and not a chat server")
    given = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    flags = "--tasks sums --include_path tasks --apply_chat_template --log_samples --model"
    url = f"http://127.0.0.1:{server.server_port}/v1"
    if given.tokenizer:
        flags += f" local-completions --model_args base_url={url}/completions,tokenizer={given.tokenizer}"
    else:
        flags += f" local-chat-completions --model_args base_url={url}/chat/completions"
    plain, gate = f"lm_eval {flags},model=a --output_path", f"mless-run {flags},model=b --baseline old --output_path"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"HF_HUB_CACHE": HF_HUB_CACHE, "XDG_CACHE_HOME": folder}  # Only our own cache starts empty.
        Path("tasks").mkdir()
        Path("tasks/sums.yaml").write_text(json.dumps(TASK))
        problems = (
            {"question": f"{number + number % 2 + 1} - {number} =", "answer": str(number % 2 + 1)}
            for number in range(given.problems)
        )
        Path("sums.jsonl").write_text("\n".join(map(json.dumps, problems)))
        wait_of(f"{plain} old")
        waits = {"`mless-run`, on its first use": [wait_of(f"{gate} first")]}
        for number in range(given.repeats):
            waits.setdefault("`lm_eval`", []).append(wait_of(f"{plain} plain{number}"))
            waits.setdefault("`mless-run`, on later uses", []).append(wait_of(f"{gate} gate{number}"))
        wait_of(f"mless-run {flags} --models a,b,c,d --limit 40 --output_path race")
        gaps = [later - earlier for (one, earlier), (other, later) in itertools.pairwise(arrivals) if one != other]
        waits["From one model of a ranking to the next"] = gaps
    print("| Until the first request | Seconds | Against `lm_eval` |\n|---|---|---|")
    medians = {name: statistics.median(seconds) for name, seconds in waits.items()}
    for name, seconds in medians.items():
        print(f"| {name} | {seconds:.1f} | {seconds / medians['`lm_eval`']:.2f}x |")


if __name__ == "__main__":
    main()
