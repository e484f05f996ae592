// Work across the lanes of vectors, and reading 16-bit floats as vectors of `real`.

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a < b)){__VA_ARGS__})
#endif
#define UNROLLED _Pragma("GCC unroll 16")

#if VECTOR_BYTES / REAL_BYTES == 16
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, \
                       i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30
#elif VECTOR_BYTES / REAL_BYTES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#elif VECTOR_BYTES / REAL_BYTES == 4
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#else
#define EVERY_OTHER(i) i, i + 2
#endif
INLINE vector evens(vector a, vector b) { return SHUFFLE(a, b, EVERY_OTHER(0)); }
INLINE vector odds(vector a, vector b) { return SHUFFLE(a, b, EVERY_OTHER(1)); }

enum { LANE_BITS = LANES == 16 ? 4 : LANES == 8 ? 3 : LANES == 4 ? 2 : 1 };

INLINE vector splat(real x) { return x - (vector){0}; }
INLINE int64_t whole_vectors(int64_t cells) { return (cells + LANES - 1) / LANES * LANES; }

typedef __typeof__((vector){0} < (vector){0}) truths;  // all of a lane's bits are set, or none
INLINE vector choose(truths first, vector a, vector b) { return (vector)(((truths)a & first) | ((truths)b & ~first)); }
INLINE vector larger(vector a, vector b) { return choose(a > b, a, b); }

// Putting the even cells before the odd ones rotates the bits of each cell's number by one. So doing that
// LANE_BITS times exchanges the row with the column.
INLINE void transpose_square(vector *square) {
  UNROLLED for (int turn = 0; turn < LANE_BITS; turn++) {
    vector next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      next[i] = evens(square[2 * i], square[2 * i + 1]);
      next[i + LANES / 2] = odds(square[2 * i], square[2 * i + 1]);
    }
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
  }
}

// Lane i of the result is the total of sums[i], which is overwritten.
INLINE vector totals(vector *sums) {
  UNROLLED for (int turn = 1; turn <= LANE_BITS; turn++)
    UNROLLED for (int i = 0; i < LANES >> turn; i++)
      sums[i] = evens(sums[2 * i], sums[2 * i + 1]) + odds(sums[2 * i], sums[2 * i + 1]);
  return sums[0];
}

INLINE real total(vector sums) {
  UNROLLED for (int turn = 0; turn < LANE_BITS; turn++) sums = evens(sums, sums) + odds(sums, sums);
  return sums[0];
}

// How an operand's cells are stored. Only products of floats have 16-bit operands.
typedef enum { AS_REAL, AS_BFLOAT16, AS_FLOAT16 } Stored;

INLINE const void *cell_at(const void *cells, int64_t at, Stored stored) {
  return (const char *)cells + at * (stored == AS_REAL ? sizeof(real) : 2);
}

INLINE real read_cell(const void *cells, int64_t at, Stored stored) {
  if (stored == AS_REAL) return ((const real *)cells)[at];
  const uint16_t bits = ((const uint16_t *)cells)[at];
  return stored == AS_BFLOAT16 ? from_bfloat16(bits) : from_float16(bits);
}

INLINE vector read_vector(const void *cells, int64_t at, Stored stored) {
  if (stored == AS_REAL || REAL_BYTES == 8) return AT((const real *)cells + at);
  typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
  const halves *from = cell_at(cells, at, stored);
  vector wide;
#if defined(__AVX2__) && defined(__F16C__)  // compilers make several instructions of each of these
  if (stored == AS_FLOAT16) {
    __asm__("vcvtph2ps %1, %0" : "=v"(wide) : "m"(*from));
    return wide;
  }
  __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*from));
  return (vector)((truths)wide << 16);
#else
  if (stored == AS_BFLOAT16) return (vector)(__builtin_convertvector(*from, truths) << 16);
#if defined(__aarch64__) && REAL_BYTES == 4
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(*from));
#else
  for (int lane = 0; lane < LANES; lane++) wide[lane] = from_float16((*from)[lane]);
#endif
  return wide;
#endif
}

// Calls an inline function with `stored` as a constant, so that each case gets loops of its own.
#define FOR_STORED(stored, function, ...)                                  \
  (ONLY_REAL || REAL_BYTES == 8 || (stored) == AS_REAL ? function(AS_REAL, __VA_ARGS__) \
   : (stored) == AS_BFLOAT16 ? function(AS_BFLOAT16, __VA_ARGS__) : function(AS_FLOAT16, __VA_ARGS__))

// `count` cells that lie `step` apart, with zeros after them up to a whole vector.
INLINE void read_line(const Stored stored, real *to, const void *from, int64_t step, int64_t count) {
  int64_t i = 0;
  for (; step == 1 && i + LANES <= count; i += LANES) AT(to + i) = read_vector(from, i, stored);
  if (i == count) return;
  AT(to + whole_vectors(count) - LANES) = (vector){0};
  if (step == 1 && i) AT(to + count - LANES) = read_vector(from, count - LANES, stored);
  else for (; i < count; i++) to[i] = read_cell(from, i * step, stored);
}
