"""Times the CPU kernel of the linear layers, beside torch's own and beside the most that the cores can multiply.

    python benchmarks/products.py [--dtype bfloat16]

The layers have the shapes of a 1B model's MLP, and are too many for the CPU's cache, as in a real step.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from lm_eval_mless.model.decoding import kernels
from lm_eval_mless.model.decoding.linear import FastLinearLayers

WIDTH, MLP_WIDTH, BLOCKS = 2048, 8192, 6

# Independent sums that never leave the registers. It gives the operations that it did.
PEAK = """
#include <immintrin.h>
#include "vectors.h"
double multiply(int threads, int in_pairs, Vector *kept) {
    enum { STEPS = 100000000, SUMS = 12 };
#ifndef __AVX512BF16__
    in_pairs = 0;
#endif
#pragma omp parallel num_threads(threads)
    {
        Vector sums[SUMS], factor = kept[0];
        for (int i = 0; i < SUMS; i++) sums[i] = kept[i];
        for (int step = 0; step < STEPS; step++)
#pragma GCC unroll 12
            for (int i = 0; i < SUMS; i++)
#ifdef __AVX512BF16__
                if (in_pairs) sums[i] = _mm512_dpbf16_ps(sums[i], (__m512bh)factor, (__m512bh)factor); else
#endif
                sums[i] = sums[i] * factor + factor;
        for (int i = 0; i < SUMS; i++) kept[SUMS + i] = sums[i];
    }
    return 2.0 * (1 + in_pairs) * threads * STEPS * SUMS * LANES;
}
"""


class Layers(nn.Sequential):
    def get_input_embeddings(self) -> nn.Module:
        return self[0]


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 8, 16, 32, 512], help="the tokens in a step")
    given = parser.parse_args()
    dtype, shapes = getattr(torch, given.dtype), [(WIDTH, MLP_WIDTH), (MLP_WIDTH, WIDTH)] * BLOCKS
    layers = Layers(*(nn.Linear(*shape, bias=False) for shape in shapes)).bfloat16().to(dtype)
    fast, most = FastLinearLayers(layers), peak(in_pairs=dtype == torch.bfloat16)
    print(f"The peak of {torch.get_num_threads()} threads is {most:.0f} GFLOP/s.\n")
    print("| Tokens in a step | GFLOP/s | Share of the peak | Speed against torch |\n|---|---|---|---|")
    for count in given.rows:
        rows = torch.randn(count, WIDTH).to(dtype)

        def step(rows: torch.Tensor = rows) -> float:
            layers(rows)
            return 2 * len(rows) * WIDTH * MLP_WIDTH * len(layers)

        theirs = best_speed(step)
        with fast.in_use():
            ours = best_speed(step)
        print(f"| {count} | {ours:.0f} | {ours / most:.0%} | {ours / theirs:.1f}x |", flush=True)


def peak(in_pairs: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-O3 -march=native -fopenmp -shared -fPIC -x c - -o {folder}/peak.so -I".split()
        subprocess.run(["gcc", *flags, Path(kernels.__file__).parent], input=PEAK, text=True, check=True)
        multiply = ctypes.CDLL(f"{folder}/peak.so").multiply
    multiply.restype, kept = ctypes.c_double, torch.full((24, 16), 0.5)
    return best_speed(lambda: multiply(torch.get_num_threads(), in_pairs, ctypes.c_void_p(kept.data_ptr())))


def best_speed(work: Callable[[], float]) -> float:
    """Give the GFLOP/s of the fastest of three runs. `work` gives its number of operations."""
    speeds = []
    for _ in range(3):
        started = time.perf_counter()
        speeds.append(work() / (time.perf_counter() - started) / 1e9)
    return max(speeds)


if __name__ == "__main__":
    main()
