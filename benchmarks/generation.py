"""Times hf-mless against stock `hf` and llama.cpp on the same requests, and compares their answers.

    python benchmarks/generation.py --problems math500.jsonl

Each contender runs in a process of its own, one after another, so that peak memory is its own. Loading is not timed.
llama.cpp needs `llama-server` on the PATH, and runs only in float32 on a CPU.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import llama_cpp
from processes import BYTES_PER_RSS_UNIT

OURS = {
    "fast": {},
    "no-drafts": {"draft_tokens": 0},
    "arm": {"arm": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--problems", help="a local copy of MATH-500 (default: the Hub's)")
    parser.add_argument("--limit", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=384)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--batch-size", type=int, default=48, help="of hf-mless and llama.cpp")
    parser.add_argument("--stock", type=int, nargs="*", default=[8, 16, 24, 48], help="batch sizes of `hf`")
    parser.add_argument("--contenders", nargs="*", default=["fast"], choices=[*OURS, "llama.cpp"])
    parser.add_argument("--gguf", type=Path, help="where to keep the model for llama.cpp (default: nowhere)")
    arguments = parser.parse_args()

    entries = [("hf", size) for size in arguments.stock] + [(n, arguments.batch_size) for n in arguments.contenders]
    results = [in_own_process(measure, arguments, name, size) for name, size in entries]
    peer = min(results[: len(arguments.stock)] or results[:1], key=lambda result: result["seconds"])
    print("| Contender | Batch | Seconds | Speed-up | Tokens a second | Same text | Recording | Peak MB |")
    print("|---|---|---|---|---|---|---|---|")
    for (name, size), result in zip(entries, results, strict=True):
        seconds = result["seconds"]
        same = sum(ours == theirs for ours, theirs in zip(result["texts"], peer["texts"], strict=True))
        print(
            f"| {name} | {size} | {seconds:.1f} | {peer['seconds'] / seconds:.2f}x | {result['tokens'] / seconds:.1f} "
            f"| {same}/{len(peer['texts'])} | {result['recording'] / seconds:.1%} | {result['peak_bytes'] / 1e6:.0f} |"
        )


def in_own_process(function: Callable[..., Any], *given: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def measure(arguments: argparse.Namespace, name: str, batch_size: int) -> dict[str, Any]:
    import torch
    from lm_eval.models.huggingface import HFLM
    from transformers import AutoTokenizer

    from lm_eval_mless.adapter.model import MlessLM
    from lm_eval_mless.models.tokens import Encoder
    from lm_eval_mless.probe.recorder import Recorder

    torch.manual_seed(1234)
    encoder = Encoder(AutoTokenizer.from_pretrained(arguments.model))
    requests, recording = build_requests(arguments, encoder.tokenizer), timed(Recorder, "record_all")
    with tempfile.TemporaryDirectory() as folder:
        if name == "llama.cpp":
            checkpoint = arguments.gguf or Path(folder, "model.gguf")
            if not checkpoint.exists():
                in_own_process(llama_cpp.write_checkpoint, arguments.model, checkpoint)
            prompts, stop = [encoder.ids(request.args[0]) for request in requests], requests[0].args[1]["until"]
            result = llama_cpp.generate(checkpoint, prompts, stop, arguments.tokens, batch_size)
        else:
            common = {"device": arguments.device, "dtype": arguments.dtype, "batch_size": batch_size}
            load, own = (HFLM, {}) if name == "hf" else (MlessLM, {"record_dir": folder} | OURS[name])
            model = load(arguments.model, **common, **own)
            started = time.perf_counter()
            result = {"texts": model.generate_until(requests), "seconds": time.perf_counter() - started}
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT
            result["peak_bytes"] = torch.cuda.max_memory_allocated() if "cuda" in arguments.device else resident
    tokens = sum(map(len, encoder.tokenizer(result["texts"], add_special_tokens=False).input_ids))
    return result | {"tokens": tokens, "recording": sum(recording)}


def build_requests(arguments: argparse.Namespace, tokenizer: Any) -> list[Any]:
    from lm_eval.tasks import TaskManager

    def chat_template(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=add_generation_prompt)

    manager = TaskManager(include_defaults=False, metadata={"problems": arguments.problems})
    has_template = tokenizer.chat_template is not None
    requests = []
    for task in manager.load("math500_mless")["tasks"].values():
        task.set_config("generation_kwargs", {"max_gen_toks": arguments.tokens}, update=True)
        task.build_all_requests(limit=arguments.limit, apply_chat_template=has_template, chat_template=chat_template)
        requests += task.instances
    return requests


def timed(owner: type, method: str) -> list[float]:
    """Return a list to which each later call of the method adds its seconds."""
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
