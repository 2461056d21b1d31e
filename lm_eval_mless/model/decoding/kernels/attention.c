/* One block's attention in float32, over a cache of float32 or, with HALF, of bfloat16.
 *
 * A token's result does not depend on which others are in the step. ../caches/unpadded.py sets the constants. */

#include <math.h>
#include <omp.h>
#include <string.h>

#define LANES_DIVIDE SIZE
#include "vectors.h"

enum {
    GROUP = HEADS / KEY_HEADS, /* So many query heads share one head of keys and values. */
    PARTS = SIZE / LANES,      /* So many vectors make one head. */
    TILE = 16,                 /* So many keys or values stay in the fastest cache while every query meets them. */
    AHEAD = 2 * TILE,          /* Memory is slow, so they are asked for this much earlier. Past the end, that does no harm. */
};

typedef Vector Head[PARTS];

#if HALF
typedef uint16_t Stored[SIZE];
#else
typedef Head Stored;
#endif

/* One sequence's part of the step: its row in the cache, its tokens, and the position of the first of them. */
typedef struct {
    int64_t row, first_token, tokens, position;
} Feed;

/* Gives a tile of the cache in float32, which for bfloat16 takes the `room`. It also asks for the tile `ahead`. */
static inline Head *widened(Stored *tile, Stored *ahead, Head room[TILE]) {
#if HALF
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
#pragma GCC unroll 8
    for (int i = 0; i < TILE * PARTS; i++) {
        if (i * sizeof(Halves) % 64 == 0) __builtin_prefetch((Halves *)ahead + i, 0, 2);
        ((Bits *)room)[i] = __builtin_convertvector(((Halves *)tile)[i], Bits) << 16;
    }
    return room;
#else
    for (size_t byte = 0; byte < TILE * sizeof(Stored); byte += 64) __builtin_prefetch((char *)ahead + byte, 0, 2);
    return tile;
#endif
}

/* Writes the query's dot product with each key of the tile. */
static inline void score_tile(Head query, Head *keys, float *scores) {
    const Bits even = {EVEN_LANES}, odd = even + 1;
    Vector sums[TILE] = {0};
#pragma GCC unroll 16
    for (int key = 0; key < TILE; key++)
        for (int part = 0; part < PARTS; part++) sums[key] += query[part] * keys[key][part];
    /* Each pass adds neighbouring lanes and packs two vectors into one, until every key has a single lane. */
#pragma GCC unroll 4
    for (int left = TILE / 2; left >= TILE / LANES; left /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < left; i++) {
            Vector first = sums[2 * i], second = sums[2 * i + 1];
            sums[i] = __builtin_shuffle(first, second, even) + __builtin_shuffle(first, second, odd);
        }
    for (int i = 0; i < TILE / LANES; i++) ((Vector *)scores)[i] = sums[i];
}

/* Adds the tile's values to the output, each times its weight. */
static inline void mix_tile(const float *weights, Head *values, Head output) {
    Head sums = {0};
#pragma GCC unroll 16
    for (int key = 0; key < TILE; key++)
        for (int part = 0; part < PARTS; part++) sums[part] += weights[key] * values[key][part];
    for (int part = 0; part < PARTS; part++) output[part] += sums[part];
}

/* Returns e^x for x <= 0, as 2^n times a series. The C library's function would keep a loop from using vectors. */
static inline float exponential(float x) {
    float bounded = x < -60 ? -60 : x; /* Smaller weights count as zero. Their products would be slow subnormals. */
    float n = rintf(bounded * 1.44269504f), rest = bounded - n * 0.693147181f, series = 1;
#pragma GCC unroll 7
    for (int term = 7; term > 0; term--) series = 1 + series * (rest * (1.f / term));
    union { uint32_t bits; float value; } power = {(uint32_t)((int32_t)n + 127) << 23};
    return x < -60 ? 0 : series * power.value;
}

static inline void softmax(float *restrict scores, const float *restrict mask, float scale, int64_t length) {
    float largest = -INFINITY, total = 0;
#pragma omp simd reduction(max : largest)
    for (int64_t at = 0; at < length; at++) {
        scores[at] = scores[at] * scale + mask[at];
        largest = scores[at] > largest ? scores[at] : largest;
    }
    for (int64_t at = 0; at < length; at++) total += scores[at] = exponential(scores[at] - largest);
    for (int64_t at = 0; at < length; at++) scores[at] *= 1 / total;
}

/* Stores the step's keys and values in the cache, and adds each query's mix of values to `output`. */
void run(int64_t threads, int64_t count, int64_t room, int64_t longest, float scale, const Feed feeds[count],
         Head queries[][HEADS], Stored new_keys[][KEY_HEADS], Stored new_values[][KEY_HEADS],
         Stored cached_keys[][KEY_HEADS][room], Stored cached_values[][KEY_HEADS][room], float mask[][longest],
         float scores_by_thread[][TOKENS][GROUP][longest], Head output[][HEADS]) {
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(threads)
    for (int64_t number = 0; number < count; number++) {
        for (int key_head = 0; key_head < KEY_HEADS; key_head++) {
            Feed feed = feeds[number];
            Stored *keys = cached_keys[feed.row][key_head], *values = cached_values[feed.row][key_head];
            float (*scores)[GROUP][longest] = scores_by_thread[omp_get_thread_num()];
            int first_head = key_head * GROUP;
            Head wide[TILE];

            for (int64_t i = 0; i < feed.tokens; i++) {
                memcpy(keys[feed.position + i], new_keys[feed.first_token + i][key_head], sizeof(Stored));
                memcpy(values[feed.position + i], new_values[feed.first_token + i][key_head], sizeof(Stored));
            }
            for (int64_t done = 0; done < feed.tokens; done += TOKENS) {
                int64_t first = feed.first_token + done, tokens = feed.tokens - done < TOKENS ? feed.tokens - done : TOKENS;
                int64_t length = (feed.position + done + tokens + TILE - 1) / TILE * TILE; /* The mask hides the excess. */
                for (int64_t at = 0; at < length; at += TILE) {
                    /* The first values are read next after the last keys. */
                    Stored *ahead = at + AHEAD < length ? keys + at + AHEAD : values + at + AHEAD - length;
                    Head *tile = widened(keys + at, ahead, wide);
                    for (int64_t i = 0; i < tokens; i++)
                        for (int head = 0; head < GROUP; head++)
                            score_tile(queries[first + i][first_head + head], tile, scores[i][head] + at);
                }
                for (int64_t i = 0; i < tokens; i++)
                    for (int head = 0; head < GROUP; head++) softmax(scores[i][head], mask[first + i], scale, length);
                for (int64_t at = 0; at < length; at += TILE) {
                    Head *tile = widened(values + at, values + at + (at + AHEAD < length) * AHEAD, wide);
                    for (int64_t i = 0; i < tokens; i++)
                        for (int head = 0; head < GROUP; head++)
                            mix_tile(scores[i][head] + at, tile, output[first + i][first_head + head]);
                }
            }
        }
    }
}
