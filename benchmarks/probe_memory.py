"""Peak memory of `mless-probe` on a results folder, against one forward pass of the whole model.

python benchmarks/probe_memory.py results/ HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import argparse
import shutil
import sys
import tempfile

from processes import SCRIPTS, run

WHOLE_MODEL = """
import sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
with torch.inference_mode():
    model(torch.arange(100)[None])
print(f"Weights alone: {model.get_memory_footprint() / 1e6:.0f} MB", file=sys.stderr)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results")
    parser.add_argument("model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(arguments.results, folder, dirs_exist_ok=True)
        options = ["--pretrained", arguments.model, "--dtype", "float32", "--device", "cpu", "--force"]
        _, probe = run(SCRIPTS / "mless-probe", folder, *options)
    _, whole = run(sys.executable, "-c", WHOLE_MODEL, arguments.model)
    print(f"mless-probe {probe:.0f} MB, whole model {whole:.0f} MB: {probe / whole:.2f}")


if __name__ == "__main__":
    main()
