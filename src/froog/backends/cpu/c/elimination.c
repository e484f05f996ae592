// Gaussian elimination with row pivoting, BLOCK columns at a time. It follows triangular.c.
// buffers: the matrices; their factors L and U in one; and for each row the one that it was swapped with, where it
// came from, and where it went.
// sizes: the number of rows, and the block's first column.
enum { BLOCK = 64 };

INLINE void swap_cells(real *restrict a, real *restrict b, int64_t count) {
  for (int64_t c = 0; c < count; c++) {
    const real kept = a[c];
    a[c] = b[c], b[c] = kept;
  }
}

// A task is a row.
void start_elimination(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const int64_t size = job->sizes[0];
  for (int64_t i = begin * size; i < end * size; i++) ((real *)job->buffers[1])[i] = ((const real *)job->buffers[0])[i];
}

INLINE int64_t largest_in_column(real (*panel)[BLOCK], int64_t j, int64_t rows) {
  int64_t found = j;
  real largest = 0;
  for (int64_t i = j; i < rows; i++) {
    const real size = panel[i][j] < 0 ? -panel[i][j] : panel[i][j];
    if (size > largest || size != size) largest = size, found = i;
  }
  return found;
}

// Factorises the block's own columns. A task is a matrix.
void eliminate_block(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const int64_t size = job->sizes[0], first = job->sizes[1], rows = size - first, width = MIN(BLOCK, rows);
  real(*panel)[BLOCK] = scratch;
  for (int64_t matrix = begin; matrix < end; matrix++) {
    real *corner = (real *)job->buffers[1] + (matrix * size + first) * size + first;
    int64_t *swaps = (int64_t *)job->buffers[2] + matrix * size + first;
    load_panel(scratch, BLOCK, corner, size, rows, width);
    for (int64_t j = 0; j < width; j++) {
      const int64_t chosen = largest_in_column(panel, j, rows);
      swaps[j] = first + chosen;
      if (chosen != j) swap_cells(panel[j], panel[chosen], BLOCK);
      const real pivot = panel[j][j];
      if (pivot == 0) continue;  // the matrix is singular, and nothing below needs eliminating
      real rest[BLOCK];
      for (int c = 0; c < BLOCK; c++) rest[c] = c > j ? panel[j][c] : 0;
      for (int64_t i = j + 1; i < rows; i++) {
        const real factor = panel[i][j] / pivot;
        for (int c = 0; c < BLOCK; c++) panel[i][c] -= factor * rest[c];
        panel[i][j] = factor;
      }
    }
    store_panel(scratch, BLOCK, corner, size, rows, width);
  }
}

// Repeats the block's swaps in all other columns, and its eliminations in the later ones. A task is a panel.
void follow_block(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const int64_t size = job->sizes[0], first = job->sizes[1], rows = size - first, depth = MIN(BLOCK, rows);
  const int64_t panels = (size + WIDTH - 1) / WIDTH;
  for (int64_t task = begin; task < end; task++) {
    const int64_t matrix = task / panels, column = task % panels * WIDTH, width = MIN(WIDTH, size - column);
    if (column / BLOCK == first / BLOCK) continue;
    real *a = (real *)job->buffers[1] + matrix * size * size, *top = a + first * size;
    const int64_t *swaps = (const int64_t *)job->buffers[2] + matrix * size;
    for (int64_t i = first; i < first + depth; i++)
      if (swaps[i] != i) swap_cells(a + i * size + column, a + swaps[i] * size + column, width);
    if (column < first) continue;
    load_panel(scratch, WIDTH, top + column, size, rows, width);
    substitute(top + first, 1, size, rows, depth, true, scratch);
    store_panel(scratch, WIDTH, top + column, size, rows, width);
  }
}

// A task is a matrix.
void follow_swaps(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const int64_t size = job->sizes[0];
  for (int64_t at = begin * size; at < end * size; at += size) {
    const int64_t *swaps = (const int64_t *)job->buffers[2] + at;
    int64_t *sources = (int64_t *)job->buffers[3] + at, *targets = (int64_t *)job->buffers[4] + at;
    for (int64_t i = 0; i < size; i++) sources[i] = i;
    for (int64_t i = 0; i < size; i++) {
      const int64_t source = sources[swaps[i]];
      sources[swaps[i]] = sources[i];
      sources[i] = source, targets[source] = i;
    }
  }
}
