"""Runs every command of the manual in a shell, on a tiny model and a few problems.

What a command needs and a test machine lacks is replaced here, and nothing else is changed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.manual import PAGES, README, ROOT, blocks, page
from support.running import SCRIPTS, free_port

pytestmark = pytest.mark.slow

SERVED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # llama.cpp must know the tokenizer, so this one is real.
SMALLER = r"""
trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
small="--limit 4 --gen_kwargs max_gen_toks=2 --device cpu --include_path $OTHER_TASKS"
quick() { PYTHONPATH=$ROOT/tests command python -m support.quick_cli "$@"; }
lm_eval() { quick "$@" $small; }
mless-run() { $QUICK mless-run "$@" $small --budget $([[ $* = *math500/* ]] && echo 124 || echo 16); }
accelerate() {
    local here="--main_process_ip 127.0.0.1 --main_process_port $PORT"
    ACCELERATE_USE_CPU=true command accelerate launch $here "${@:2}" $small --budget 16
}
make() { command make --dry-run --directory "$ROOT" "$@"; }  # Its targets include these tests.
python() {
    case $1 in
        benchmarks/generation.py)
            set -- "$1" hf-mless hf --model "$MODEL" --problems math500.jsonl --limit 1 --tokens 2 ;;
        benchmarks/gpu.py) set -- "$@" --shape tiny --device cpu --limit 1 --contenders rows ;;
        benchmarks/grading.py) set -- "$@" --responses 10 ;;
        benchmarks/gates.py) set -- "$@" --studies 1 ;;
        benchmarks/changes.py) set -- "$@" float32 8-bit --model "$MODEL" --problems 4 ;;
        benchmarks/checks.py) set -- "$@" --model "$MODEL" --faults stale ;;
        benchmarks/quantised.py) set -- "$@" float32 --model "$MODEL" --problems 4 ;;
        benchmarks/power.py | benchmarks/ranks.py | benchmarks/sequential.py) set -- "$@" --studies 4 ;;
        benchmarks/products.py) set -- "$@" --rows 1 ;;
        benchmarks/report.py) set -- "$@" --models 1 --wordings 1 ;;
        benchmarks/start.py) set -- "$@" --repeats 1 --problems 40 ;;
        benchmarks/rounds.py) set -- "$@" --model "$MODEL" --pairs 8 --tokens 2 ;;
    esac
    command python "$@"
}
"""


@pytest.fixture
def shell(tmp_path, other_tasks):
    """A function that runs a script in a folder with the examples, the benchmarks and stand-ins for the public sets."""

    def run(script, model, programs=SCRIPTS):
        port = str(free_port())
        stand_ins = {
            r"--models \S+/\S+": f"--models {model},{model}/.",
            r"models:\n(?:  - \S+\n)+": f"models: [{model}, {model}/.]\n",
            r"\b(?:HuggingFaceTB|Qwen|allenai)/[\w.-]+": str(model),
            r"\bmath500_mless\b": "starter_mless",
            r"\barc_easy\b": "arc",
            r"--tasks gsm8k --limit 200": "--tasks starter_mless",
            r"--model vllm (\S+ \S+?),tensor_parallel_size\S+": r"--model hf \1",
            r"\b8000\b": port,
        }

        def replaced(text):
            for pattern, stand_in in stand_ins.items():
                text = re.sub(pattern, stand_in, text)
            return text

        for path in tmp_path.glob("examples/*/*.yaml"):
            path.write_text(replaced(path.read_text("utf-8")), "utf-8")
        given = {"MODEL": model, "OTHER_TASKS": other_tasks, "PORT": port, "ROOT": ROOT, "CUDA_VISIBLE_DEVICES": ""}
        given["QUICK"] = "quick" if programs == SCRIPTS else "command"
        given["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {name: str(value) for name, value in given.items()}
        command = ["bash", "-e", "-c", SMALLER + replaced(script)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=1500)
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-3000:]
        return done.stdout

    return run


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("report.html"))
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    problems = (ROOT / "tasks" / "starter.jsonl").read_text("utf-8")
    (tmp_path / "math500.jsonl").write_text(problems, "utf-8")
    outcomes = [{"model": m, "problem": n, "correct": 30 + n + m, "samples": 50} for m in range(10) for n in range(9)]
    (tmp_path / "outcomes.jsonl").write_text("".join(json.dumps(one) + "\n" for one in outcomes))
    responses = [{"response": rf"It is \boxed{{{n}}}.", "gold": "1", "correct": n == 1} for n in range(10)]
    for name in ("public", "qwen"):
        (tmp_path / f"{name}_responses.jsonl").write_text("".join(json.dumps(one) + "\n" for one in responses))


@pytest.mark.parametrize("path", [p for p in PAGES if p != README and blocks(p, "sh")], ids=lambda path: path.stem)
def test_a_pages_commands_run(path, shell, checkout, llama, tmp_path):
    script, model = "\n".join(blocks(path, "sh")), llama
    if "llama-server" in script:
        if not shutil.which("llama-server"):
            pytest.skip("llama.cpp's llama-server is not on the PATH")
        from support.gguf_file import write_gguf

        write_gguf(model := SERVED_MODEL, tmp_path / "model.gguf")
    if "--browser" in script and not shutil.which("chromium"):
        pytest.skip("Chromium is not on the PATH")
    script += "".join(f"\npython - <<'END'\n{block}END\n" for block in blocks(path, "python"))
    printed = shell(script, model)
    reports = re.findall(r"^(?:mless-report|mless-run|accelerate) (?:.*\\\n)*.*", script, re.MULTILINE)
    assert not re.search("exit status [^3]", printed), printed[-3000:]
    assert printed.strip() and printed.count("Wrote ") >= sum("--dry_run" not in command for command in reports)
    assert path != page("regressions") or "exit status 3" in printed


@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_the_readme_works_outside_the_checkout_when_installed_from(source, shell, llama, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    # The new environment borrows the dependencies, but runs no start-up hook of the editable installation.
    venv.create(environment := tmp_path / "environment", with_pip=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    requirement = f"git+{ROOT.as_uri()}"
    if source == "a wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, requirement], check=True
        )
        requirement = str(next(tmp_path.glob("*.whl")))
    script = "\n".join(blocks(README, "sh"))
    script = script.replace("--require no_worse", '--require no_worse --output_path gate/ || echo "exit status $?"')
    script = script.replace("arc_easy --apply_chat_template", "arc_easy --apply_chat_template --output_path ranks/")
    before, installs, after = script.partition("pip install . ")
    script = f"pip install --quiet --force-reinstall --no-deps {requirement}\n{before}{after}"
    script += '\npython -c "import lm_eval_mless; print(lm_eval_mless.__file__)"'
    printed = shell(script, llama, programs=environment / "bin")
    assert installs and str(packages) in printed and "exit status 3" in printed and printed.count("Wrote ") == 3
    assert len(list(packages.glob("lm_eval_mless/model/decoding/kernels/*.[ch]"))) == 3
    assert 'id="explorer"' in (tmp_path / "results" / "report.html").read_text("utf-8")
