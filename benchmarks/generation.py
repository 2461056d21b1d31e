"""Times `generate_until` of hf-mless against stock `hf`, side by side, and compares their answers.

    python benchmarks/generation.py --problems math500.jsonl

Each contender runs in a process of its own, one after another, so that peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from processes import BYTES_PER_RSS_UNIT

CONTENDERS = {
    "fast": {},
    "no-drafts": {"draft_tokens": 0},
    "arm": {"arm": True},
    "arm-no-drafts": {"arm": True, "draft_tokens": 0},
    "arm-batch-1": {"arm": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--problems", help="a local copy of MATH-500 (default: the Hub's)")
    parser.add_argument("--limit", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=384)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--batch-size", type=int, default=48, help="of hf-mless")
    parser.add_argument("--stock", type=int, nargs="*", default=[8, 16, 24, 48], help="batch sizes of `hf`")
    parser.add_argument("--contenders", nargs="*", default=["fast", "no-drafts"], choices=CONTENDERS)
    arguments = parser.parse_args()

    entries = [("stock", size) for size in arguments.stock]
    entries += [(name, 1 if name == "arm-batch-1" else arguments.batch_size) for name in arguments.contenders]
    results = []
    for name, size in entries:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(measure, arguments, name, size).result())
    peer = min(results[: len(arguments.stock)] or results[:1], key=lambda result: result["seconds"])
    print("| Contender | Batch | Seconds | Speed-up | ms a token | Same text | Recording | Peak MB |")
    print("|---|---|---|---|---|---|---|---|")
    for (name, size), result in zip(entries, results, strict=True):
        same = sum(ours == theirs for ours, theirs in zip(result["texts"], peer["texts"], strict=True))
        print(
            f"| {name} | {size} | {result['seconds']:.1f} | {peer['seconds'] / result['seconds']:.2f}x "
            f"| {1000 * result['seconds'] / result['tokens']:.2f} | {same}/{len(peer['texts'])} "
            f"| {result['recording'] / result['seconds']:.1%} | {result['peak_bytes'] / 1e6:.0f} |"
        )


def measure(arguments: argparse.Namespace, name: str, batch_size: int) -> dict[str, Any]:
    import torch
    from lm_eval.models.huggingface import HFLM

    from lm_eval_mless.adapter import generation
    from lm_eval_mless.adapter.model import MlessLM
    from lm_eval_mless.probe.recorder import Recorder

    torch.manual_seed(1234)
    common = {"device": arguments.device, "dtype": arguments.dtype, "batch_size": batch_size}
    with tempfile.TemporaryDirectory() as folder:
        if name == "stock":
            model = HFLM(arguments.model, **common)
        else:
            model = MlessLM(arguments.model, record_dir=folder, **common, **CONTENDERS[name])
        if name == "arm-batch-1":
            generation.why_stock = lambda *_: "the benchmark asks for it"
        requests = build_requests(arguments, model)
        recording = timed(Recorder, "record_all")
        started = time.perf_counter()
        texts = model.generate_until(requests)
        seconds = time.perf_counter() - started
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT
    return {
        "texts": texts,
        "tokens": sum(len(model.tok_encode(text)) for text in texts),
        "seconds": seconds,
        "recording": sum(recording),
        "peak_bytes": torch.cuda.max_memory_allocated() if "cuda" in arguments.device else resident,
    }


def build_requests(arguments: argparse.Namespace, model: Any) -> list[Any]:
    from lm_eval.tasks import TaskManager

    manager = TaskManager(include_defaults=False, metadata={"problems": arguments.problems})
    has_template = model.tokenizer.chat_template is not None
    requests = []
    for task in manager.load("math500_mless")["tasks"].values():
        task.set_config("generation_kwargs", {"max_gen_toks": arguments.tokens}, update=True)
        task.build_all_requests(
            limit=arguments.limit, apply_chat_template=has_template, chat_template=model.apply_chat_template
        )
        requests += task.instances
    return requests


def timed(owner: type, method: str) -> list[float]:
    """The list to which each later call of the method adds its seconds."""
    seconds, original = [], getattr(owner, method)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = original(*args, **kwargs)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, method, wrapper)
    return seconds


if __name__ == "__main__":
    main()
