/* The widest vectors that this CPU has. A kernel may define LANES_DIVIDE, a length that whole vectors must fill. */

#include <stdint.h>

#ifndef LANES_DIVIDE
#define LANES_DIVIDE 16
#endif

#if defined(__AVX512F__) && LANES_DIVIDE % 16 == 0
#define LANES 16
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#elif defined(__AVX__) && LANES_DIVIDE % 8 == 0
#define LANES 8
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#else
#define LANES 4
#define EVEN_LANES 0, 2, 4, 6
#endif

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
