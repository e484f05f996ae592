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

// `a` is the corner to start from, and `step` is 1 from the top left, or -1 from the bottom right. Only its
// first `depth` columns count, and with `unit` its diagonal is taken to hold ones.
INLINE void substitute(const real *a, int64_t step, int64_t pitch, int64_t size, int64_t depth, bool unit,
                       Vector (*x)[TILE_VECTORS]) {
  int64_t start = 0;  // leading zeros stay zeros, which spares a triangular b two thirds of the work
  while (start < depth && is_zero((real *)x[start]) && a[step * (pitch + 1) * start] != 0) start++;
  for (int64_t first = start; first < size; first += ROWS) {
    const real *rows[ROWS];
    Vector sums[ROWS][TILE_VECTORS] = {0};
    for (int r = 0; r < ROWS; r++) rows[r] = a + step * pitch * MIN(first + r, size - 1);
    for (int64_t j = start; j < MIN(first, depth); j++)
      _Pragma("GCC unroll 6") for (int r = 0; r < ROWS; r++)
        _Pragma("GCC unroll 4") for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] += rows[r][step * j] * x[j][v];
    _Pragma("GCC unroll 6") for (int r = 0; r < ROWS; r++) {
      int64_t i = first + r;
      if (i >= size) break;
      _Pragma("GCC unroll 4") for (int v = 0; v < TILE_VECTORS; v++) {
        Vector sum = sums[r][v];
        for (int64_t j = first; j < MIN(i, depth); j++) sum += rows[r][step * j] * x[j][v];
        x[i][v] = unit ? x[i][v] - sum : (x[i][v] - sum) / rows[r][step * i];
      }
    }
  }
}

// Copies between a matrix and a panel in the scratch, whose rows are `room` wide.
INLINE void load_panel(real *panel, int64_t room, const real *from, int64_t pitch, int64_t rows, int64_t width) {
  for (int64_t i = 0; i < rows; i++) {
    for (int64_t c = 0; c < room; c++) panel[i * room + c] = 0;
    for (int64_t c = 0; c < width; c++) panel[i * room + c] = from[i * pitch + c];
  }
}

INLINE void store_panel(const real *panel, int64_t room, real *to, int64_t pitch, int64_t rows, int64_t width) {
  for (int64_t i = 0; i < rows; i++)
    for (int64_t c = 0; c < width; c++) to[i * pitch + c] = panel[i * room + c];
}

void solve_triangular(const Job *job, int64_t begin, int64_t end, void *scratch) {
  int64_t size = job->sizes[0], columns = job->sizes[1], upper = job->sizes[2], unit = job->sizes[3];
  int64_t panels = (columns + WIDTH - 1) / WIDTH, pitch = upper ? -columns : columns;
  for (int64_t task = begin; task < end; task++) {
    int64_t matrix = task / panels, column = task % panels * WIDTH, width = MIN(WIDTH, columns - column);
    int64_t corner = (matrix * size + (upper ? size - 1 : 0)) * columns + column;
    const real *a = (const real *)job->buffers[0] + matrix * size * size;
    load_panel(scratch, WIDTH, (const real *)job->buffers[1] + corner, pitch, size, width);
    if (upper) substitute(a + size * size - 1, -1, size, size, size, unit, scratch);
    else substitute(a, 1, size, size, size, unit, scratch);
    store_panel(scratch, WIDTH, (real *)job->buffers[2] + corner, pitch, size, width);
  }
}
