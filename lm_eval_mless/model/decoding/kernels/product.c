/* A linear layer's product in float32, with weights that are stored as bfloat16. ../linear.py packs them. */

#include "vectors.h"

enum {
    PANEL = 2 * LANES,           /* So many outputs are computed together. Two weights share each lane of `Bits`. */
    TILE = LANES == 16 ? 12 : 6, /* So many rows' sums fit the registers. */
    BLOCK = 8 * TILE,            /* So many rows, of DEPTH inputs each, stay in the cache while the weights pass by. */
    DEPTH = 1024,
};

int panel_width(void) { return PANEL; }

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* Multiplies a tile by a panel. Memory is slow, so each step also asks for `stride` bytes of the weights `ahead`. */
static inline __attribute__((always_inline)) void multiply_rows(int rows, int64_t depth, float tile[][TILE],
                                                                const Bits *panel, const char *ahead, int64_t stride,
                                                                Vector sums[][2]) {
    Vector lows[TILE] = {0}, highs[TILE] = {0};
    for (int64_t input = 0; input < depth; input++, ahead += stride) {
        __builtin_prefetch(ahead, 0, 2);
        /* A bfloat16 is the upper half of a float32. */
        Vector low = (Vector)(panel[input] << 16), high = (Vector)(panel[input] & 0xFFFF0000);
#pragma GCC unroll 12
        for (int row = 0; row < rows; row++) {
            lows[row] += tile[input][row] * low;
            highs[row] += tile[input][row] * high;
        }
    }
#pragma GCC unroll 12
    for (int row = 0; row < rows; row++) sums[row][0] = lows[row], sums[row][1] = highs[row];
}

/* Gives each number of rows code of its own, in which the sums can stay in registers. */
static inline void multiply_tile(int rows, int64_t depth, float tile[][TILE], const Bits *panel, const char *ahead,
                                 int64_t stride, Vector sums[][2]) {
#define CASE(n) case n: multiply_rows(least(n, TILE), depth, tile, panel, ahead, stride, sums); break;
    switch (rows) {
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
    }
}

/* Writes `given` times the weights to `result`. */
void run(int64_t threads, int64_t rows, int64_t inputs, int64_t panels, float given[][inputs],
         const Bits weights[][inputs], Vector result[][panels][2]) {
    float tiles[BLOCK / TILE][DEPTH][TILE];
#pragma omp parallel num_threads(threads)
    for (int64_t top = 0; top < rows; top += BLOCK) {
        int64_t block_rows = least(BLOCK, rows - top), count = (block_rows + TILE - 1) / TILE;
        int64_t stride = sizeof(Bits) / count; /* Together, the block's tiles ask for the whole of the next panel. */
        for (int64_t start = 0; start < inputs; start += DEPTH) {
            int64_t depth = least(DEPTH, inputs - start);
#pragma omp for
            for (int64_t row = 0; row < block_rows; row++)
                for (int64_t input = 0; input < depth; input++)
                    tiles[row / TILE][input][row % TILE] = given[top + row][start + input];
#pragma omp for
            for (int64_t panel = 0; panel < panels; panel++) {
                for (int64_t tile = 0; tile < count; tile++) {
                    int tile_rows = least(TILE, block_rows - tile * TILE);
                    const char *ahead = (const char *)(weights[panel + 1] + start) + tile * depth * stride;
                    Vector sums[TILE][2];
                    multiply_tile(tile_rows, depth, tiles[tile], weights[panel] + start, ahead, stride, sums);
                    for (int row = 0; row < tile_rows; row++) {
                        Vector *own = result[top + tile * TILE + row][panel];
                        if (start) sums[row][0] += own[0], sums[row][1] += own[1];
                        own[0] = sums[row][0], own[1] = sums[row][1];
                    }
                }
            }
        }
    }
}
