"""Times hf-mless beside stock `hf`, llama.cpp and vLLM on the same requests, and compares their answers.

    python benchmarks/generation.py --problems math500.jsonl hf-mless hf:batch_size=16 llama.cpp:type=Q8_0,parallel=16

A contender is an engine, and after a colon its own settings. The first is the one that the others are set against.
Each runs in a process of its own, one after another. Loading is not timed, and hf-mless records attention.

llama.cpp needs `llama-server` and `llama-quantize` on the PATH. Its settings are the server's flags, and `type`.
vLLM's settings are those of its `LLM` class, and `python`, the interpreter of an environment that has vLLM.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import llama_cpp
import vllm_engine
from lm_eval.utils import simple_parse_args_string

ENGINES = ("hf-mless", "hf", "llama.cpp", "vllm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contenders", nargs="+", type=contender, metavar="ENGINE[:SETTINGS]")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--problems", help="a local copy of MATH-500 (default: the Hub's)")
    parser.add_argument("--limit", type=int, default=12, help="how many problems to ask, each in four conditions")
    parser.add_argument("--tokens", type=int, default=512, help="the most tokens in an answer")
    parser.add_argument("--gguf", type=Path, help="a folder in which to keep llama.cpp's copies of the model")
    arguments = parser.parse_args()

    print("| Contender | Seconds | Tokens | Tokens a second | Time against the first | Same text | Recording |")
    print("|---|---|---|---|---|---|---|")
    first = None
    for name in arguments.contenders:
        result = in_own_process(measure, arguments, name)
        first, seconds = first or result, result["seconds"]
        same = sum(ours == theirs for ours, theirs in zip(result["texts"], first["texts"], strict=True))
        recording = f"{result['recording'] / seconds:.1%}" if result["recording"] else ""
        print(
            f"| {name} | {seconds:.1f} | {result['tokens']:,} | {result['tokens'] / seconds:.1f} "
            f"| {seconds / first['seconds']:.2f}x | {same}/{len(first['texts'])} | {recording} |",
            flush=True,
        )


def contender(name: str) -> str:
    if name.partition(":")[0] not in ENGINES:
        raise argparse.ArgumentTypeError(f"{name} names none of the engines: {', '.join(ENGINES)}")
    return name


def in_own_process(function: Callable[..., Any], *given: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def measure(arguments: argparse.Namespace, name: str) -> dict[str, Any]:
    from lm_eval.models.huggingface import HFLM
    from transformers import AutoTokenizer

    from lm_eval_mless.harness.adapter.model import MlessLM
    from lm_eval_mless.model.probe.recorder import Recorder
    from lm_eval_mless.model.tokens import Encoder

    engine, _, written = name.partition(":")
    settings = simple_parse_args_string(written)
    encoder = Encoder(AutoTokenizer.from_pretrained(arguments.model))
    requests, recording = build_requests(arguments, encoder.tokenizer), timed(Recorder, "record_all")
    prompts, stop = [encoder.ids(request.args[0]) for request in requests], requests[0].args[1]["until"]
    with tempfile.TemporaryDirectory() as folder:
        if engine == "llama.cpp":
            weights = settings.pop("type", "F16")
            checkpoint = in_own_process(llama_cpp.convert, arguments.model, weights, arguments.gguf or Path(folder))
            texts, seconds = llama_cpp.generate(checkpoint, prompts, stop, arguments.tokens, settings)
        elif engine == "vllm":
            texts, seconds = vllm_engine.generate(arguments.model, prompts, stop, arguments.tokens, settings)
        else:
            settings = {"device": "cpu"} | settings
            load, own = (HFLM, {}) if engine == "hf" else (MlessLM, {"record_dir": folder})
            model = load(arguments.model, **own, **settings)
            for weight in model.model.parameters():
                weight.data.max()  # A checkpoint is mapped into memory, and only loaded once it is read.
            started = time.perf_counter()
            texts, seconds = model.generate_until(requests), time.perf_counter() - started
    tokens = sum(map(len, encoder.tokenizer(texts, add_special_tokens=False).input_ids))
    return {"texts": texts, "seconds": seconds, "tokens": tokens, "recording": sum(recording)}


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
