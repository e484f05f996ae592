// Transposing eight lines of eight cells, in registers.

#define PAIRS(a, b, low, high) \
  eight low = SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13), high = SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
#define QUADS(a, b, low, high) \
  eight low = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13), high = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
#define HALVES(a, b, i)                                             \
  *(eight *)(to[i] + column) = SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11); \
  *(eight *)(to[i + 4] + column) = SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
#define LINE(i) (*(const eight *)(from + MIN(i, lines - 1) * step))

// With fewer than eight `lines`, the last one also fills the panel's unused columns.
INLINE void transpose_eight(real *const *to, int64_t column, const real *from, int64_t step, int64_t lines) {
  PAIRS(LINE(0), LINE(1), p0, p1) PAIRS(LINE(2), LINE(3), p2, p3)
  PAIRS(LINE(4), LINE(5), p4, p5) PAIRS(LINE(6), LINE(7), p6, p7)
  QUADS(p0, p2, q0, q1) QUADS(p1, p3, q2, q3) QUADS(p4, p6, q4, q5) QUADS(p5, p7, q6, q7)
  HALVES(q0, q4, 0) HALVES(q1, q5, 1) HALVES(q2, q6, 2) HALVES(q3, q7, 3)
}
