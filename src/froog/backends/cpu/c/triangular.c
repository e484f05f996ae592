// Solves a x = b for triangular matrices a. A task takes a panel of columns of one b, and goes down it a few
// rows at a time: what the rows above contribute is a matrix product, summed in registers.
#define ROWS 6
#define WIDTH (TILE_VECTORS * VECTOR_BYTES / REAL_BYTES)
typedef real Vector __attribute__((vector_size(VECTOR_BYTES), may_alias));

INLINE bool is_zero(const real *row) {
  for (int c = 0; c < WIDTH; c++)
    if (row[c] != 0) return false;
  return true;
}

// `a` is the corner to start from, and `step` is 1 from the top left, or -1 from the bottom right.
INLINE void substitute(const real *a, int64_t step, int64_t size, Vector (*x)[TILE_VECTORS]) {
  int64_t start = 0;  // leading zeros stay zeros, which spares a triangular b two thirds of the work
  while (start < size && is_zero((real *)x[start]) && a[step * (size + 1) * start] != 0) start++;
  for (int64_t first = start; first < size; first += ROWS) {
    const real *rows[ROWS];
    Vector sums[ROWS][TILE_VECTORS] = {0};
    for (int r = 0; r < ROWS; r++) rows[r] = a + step * size * MIN(first + r, size - 1);
    for (int64_t j = start; j < first; j++)
      _Pragma("GCC unroll 6") for (int r = 0; r < ROWS; r++)
        _Pragma("GCC unroll 4") for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] += rows[r][step * j] * x[j][v];
    _Pragma("GCC unroll 6") for (int r = 0; r < ROWS; r++) {
      int64_t i = first + r;
      if (i >= size) break;
      _Pragma("GCC unroll 4") for (int v = 0; v < TILE_VECTORS; v++) {
        Vector sum = sums[r][v];
        for (int64_t j = first; j < i; j++) sum += rows[r][step * j] * x[j][v];
        x[i][v] = (x[i][v] - sum) / rows[r][step * i];
      }
    }
  }
}

void solve_triangular(const Job *job, int64_t begin, int64_t end, void *scratch) {
  int64_t size = job->sizes[0], columns = job->sizes[1], upper = job->sizes[2];
  int64_t panels = (columns + WIDTH - 1) / WIDTH;
  real(*panel)[WIDTH] = scratch;
  for (int64_t task = begin; task < end; task++) {
    int64_t matrix = task / panels, column = task % panels * WIDTH, width = MIN(WIDTH, columns - column);
    const real *a = (const real *)job->buffers[0] + matrix * size * size;
    const real *b = (const real *)job->buffers[1] + matrix * size * columns + column;
    real *x = (real *)job->buffers[2] + matrix * size * columns + column;
    for (int64_t i = 0; i < size; i++) {
      for (int64_t c = 0; c < WIDTH; c++) panel[i][c] = 0;
      for (int64_t c = 0; c < width; c++) panel[i][c] = b[(upper ? size - 1 - i : i) * columns + c];
    }
    if (upper) substitute(a + size * size - 1, -1, size, scratch);
    else substitute(a, 1, size, scratch);
    for (int64_t i = 0; i < size; i++)
      for (int64_t c = 0; c < width; c++) x[(upper ? size - 1 - i : i) * columns + c] = panel[i][c];
  }
}
