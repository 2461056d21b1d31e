/* A linear layer's product with sums in float32, and weights that are stored as bfloat16. ../linear.py packs them.
 *
 * Each sum runs through its inputs in one order, so a row's result does not depend on the other rows. With PAIRS the
 * inputs are bfloat16 too, and a step of the sum takes two of them. */

#include <string.h>

#include "vectors.h"

#if PAIRS && defined(__AVX512BF16__)
#include <immintrin.h>
#define IS_NATIVE 1
#else
#define IS_NATIVE 0
#endif

enum {
    PANEL = 2 * LANES,           /* So many outputs are computed together. */
    TILE = LANES == 16 ? 12 : 6, /* So many rows' sums fit the registers. */
    BLOCK = 8 * TILE,            /* So many rows, of DEPTH steps each, stay in the cache while the weights pass by. */
    DEPTH = 1024,
};

#if PAIRS
typedef uint32_t Input;  /* Two neighbouring inputs. */
typedef Bits Weights[2]; /* Each lane has one output's weights for them. */
#else
typedef float Input;
typedef Bits Weights[1]; /* Each lane has the weights of two outputs, one from either half of the panel. */
#endif

/* A row's inputs. The padding keeps a tile's rows from all falling into one set of the CPU's cache. */
typedef Input Row[DEPTH + 16];

/* Unlike Vector, this has no attributes, with which GCC would copy the sums to memory at every step. */
typedef float Sums __attribute__((vector_size(sizeof(Vector))));

int panel_width(void) { return PANEL; }

int has_dot_product(void) { return IS_NATIVE; }

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* A bfloat16 is the upper half of a float32. */
static inline Vector first_of(Bits pairs) { return (Vector)(pairs << 16); }

static inline Vector second_of(Bits pairs) { return (Vector)(pairs & 0xFFFF0000); }

/* Adds one step to the sums of half of a panel's outputs. */
static inline Sums add_step(Sums sums, Input input, const Weights weights, int half) {
#if IS_NATIVE
    return _mm512_dpbf16_ps(sums, (__m512bh)((Bits){0} + input), (__m512bh)weights[half]);
#elif PAIRS /* What vdpbf16ps does, for the tests on a CPU without it. */
    Bits inputs = (Bits){0} + input;
    sums += second_of(inputs) * second_of(weights[half]);
    return sums + first_of(inputs) * first_of(weights[half]);
#else
    return sums + input * (half ? second_of(weights[0]) : first_of(weights[0]));
#endif
}

/* Multiplies a tile by a panel. Memory is slow, so each step also asks for `stride` bytes of the weights `ahead`. */
static inline __attribute__((always_inline)) void multiply_rows(int rows, int64_t depth, Row *tile,
                                                                const Weights *panel, const char *ahead, int64_t stride,
                                                                Vector sums[][2]) {
    Sums lows[TILE] = {0}, highs[TILE] = {0};
    for (int64_t input = 0; input < depth; input++, ahead += stride) {
        __builtin_prefetch(ahead, 0, 2);
        if (sizeof(Weights) > 64 && stride > 64) __builtin_prefetch(ahead + 64, 0, 2);
#pragma GCC unroll 12
        for (int row = 0; row < rows; row++) {
            lows[row] = add_step(lows[row], tile[row][input], panel[input], 0);
            highs[row] = add_step(highs[row], tile[row][input], panel[input], 1);
        }
    }
#pragma GCC unroll 12
    for (int row = 0; row < rows; row++) sums[row][0] = lows[row], sums[row][1] = highs[row];
}

/* Gives each number of rows code of its own, in which the sums can stay in registers. */
static inline void multiply_tile(int rows, int64_t depth, Row *tile, const Weights *panel,
                                 const char *ahead, int64_t stride, Vector sums[][2]) {
#define CASE(n) case n: multiply_rows(least(n, TILE), depth, tile, panel, ahead, stride, sums); break;
    switch (rows) {
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
    }
}

/* Writes `given` times the weights to `result`. */
void run(int64_t threads, int64_t rows, int64_t inputs, int64_t panels, Input given[][inputs],
         const Weights weights[][inputs], Vector result[][panels][2]) {
#pragma omp parallel num_threads(threads)
    for (int64_t top = 0; top < rows; top += BLOCK) {
        int64_t block_rows = least(BLOCK, rows - top), count = (block_rows + TILE - 1) / TILE;
        int64_t height = (block_rows + count - 1) / count; /* Equal tiles keep memory evenly busy. */
        int64_t stride = sizeof(Weights) / count; /* Together, the block's tiles ask for all of the next panel. */
        for (int64_t start = 0; start < inputs; start += DEPTH) {
            int64_t depth = least(DEPTH, inputs - start);
            /* Each thread copies the inputs for itself, and keeps to its own panels, so none waits for another. */
            Row block[BLOCK];
            for (int64_t row = 0; row < block_rows; row++)
                memcpy(block[row], given[top + row] + start, depth * sizeof(Input));
#pragma omp for schedule(static) nowait
            for (int64_t panel = 0; panel < panels; panel++) {
                for (int64_t tile = 0; tile < count; tile++) {
                    int tile_rows = least(height, block_rows - tile * height);
                    const char *ahead = (const char *)(weights[panel + 1] + start) + tile * depth * stride;
                    Vector sums[TILE][2];
                    multiply_tile(tile_rows, depth, block + tile * height, weights[panel] + start, ahead, stride, sums);
                    for (int row = 0; row < tile_rows; row++) {
                        Vector *own = result[top + tile * height + row][panel];
                        if (start) sums[row][0] += own[0], sums[row][1] += own[1];
                        own[0] = sums[row][0], own[1] = sums[row][1];
                    }
                }
            }
        }
    }
}
