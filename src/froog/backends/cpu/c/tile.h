// The register tile that all products and convolutions are made of. `real` is float or double.

enum { LANES = VECTOR_BYTES / sizeof(real), TILE_ROWS = 6 };
typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));
typedef real eight __attribute__((vector_size(8 * sizeof(real)), aligned(sizeof(real)), may_alias));
typedef real four __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real)), may_alias));
#define AT(pointer) (*(vector *)(pointer))

// Cache lines that will be needed next. Tiles fetch them as they go, so that memory works while they do: one at
// each step, and the last `unhurried` ones at every fourth, which holds up the tiles' own loads less.
enum { MOST_AHEAD = 8192 };
typedef struct {
  int64_t unhurried;
  const char **next, **end, *lines[MOST_AHEAD];
} Ahead;

INLINE void forget(Ahead *ahead) { ahead->next = ahead->end = ahead->lines, ahead->unhurried = 0; }

static void expect_bytes(Ahead *ahead, const char *start, int64_t pitch, int64_t rows, int64_t bytes) {
  if (pitch == bytes) bytes *= rows, rows = 1;
  const int64_t lines = ((uintptr_t)start % 64 + bytes + 63) / 64;
  const char **end = ahead->end, **const full = ahead->lines + MOST_AHEAD;
  for (int64_t row = 0; row < rows && end < full; row++, start += pitch)
    for (int64_t line = 0, count = MIN(lines, full - end); line < count; line++) *end++ = start + line * 64;
  ahead->end = end;
}

INLINE void expect(Ahead *ahead, const real *start, int64_t pitch, int64_t rows, int64_t columns) {
  expect_bytes(ahead, (const char *)start, pitch * sizeof(real), rows, columns * sizeof(real));
}

// Lets the fetches last for a whole product.
INLINE void spread_over(Ahead *ahead, int64_t rows, int64_t length, int64_t panels) {
  const int64_t steps = (rows + TILE_ROWS - 1) / TILE_ROWS * length * panels;
  ahead->unhurried = MAX(0, steps - (ahead->end - ahead->next)) / 3;
}

// What `deliver` will read and write for this block.
static void expect_delivery(Ahead *ahead, const Job *job, const real *out, int64_t pitch, int64_t row, int64_t rows,
                            int64_t column, int64_t columns) {
  if (!job->epilogue) expect(ahead, out + row * pitch + column, pitch, rows, columns);
  for (int64_t i = 0; job->streams >> i; i++)
    if (job->streams >> i & 1) expect(ahead, (const real *)job->epilogue_buffers[i] + row * pitch + column, pitch, rows, columns);
}

// The left operand of a tile is never copied. It is `pieces` runs of `length` cells, `step` apart, and
// rows[piece * TILE_ROWS + row] is where each starts: so a convolution just points at its input's pixels.
typedef struct {
  const real **rows;
  int64_t pieces, length, step;
  Ahead *ahead;
} Strip;

// The sums are named variables, because compilers keep an array of them in memory.
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5)
#define EACH_VECTOR(DO, i) DO(i, 0) DO(i, 1) DO(i, 2) DO(i, 3)
#define START(i, j) vector sum##i##j = {0};
#define MULTIPLY(i, j) if (j < vectors) sum##i##j += row##i[k] * b##j;
#define ADD(i, j) if (j < vectors) sum##i##j += AT(c + i * pitch + j * LANES);
#define FINISH(i, j) if (j < vectors) AT(c + i * pitch + j * LANES) = sum##i##j;
#define START_ROW(i) EACH_VECTOR(START, i)
#define POINT_ROW(i) const real *row##i = starts[i < rows ? i : 0];
#define MULTIPLY_ROW(i) if (i < rows) { EACH_VECTOR(MULTIPLY, i) }
#define ADD_ROW(i) if (i < rows) { EACH_VECTOR(ADD, i) }
#define FINISH_ROW(i) if (i < rows) { EACH_VECTOR(FINISH, i) }
#define LOAD(i, j) vector b##j = AT(b + (j < vectors ? j : 0) * LANES);
#define FETCH(i, j) if (j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(b + 4 * width + j * LANES);
#define STEP { EACH_VECTOR(LOAD, 0) EACH_ROW(MULTIPLY_ROW) k += step, b += width; }
#define FETCH_AND_STEP { FETCH(0, 0) FETCH(0, 1) if (vectors > 2) { FETCH(0, 2) FETCH(0, 3) } STEP }

// Instructions are nearly as scarce as multiplies here. So the usual tiles are `unrolled`, with constant steps.
INLINE void tile(const int rows, const int vectors, const bool unrolled, const Strip *a, const int64_t step, const real *b,
                 const int64_t width, real *c, int64_t pitch, bool add) {
  EACH_ROW(START_ROW)
  const char **next = a->ahead->next, **const no_more = a->ahead->end;
  for (const real **starts = a->rows, **last = starts + a->pieces * TILE_ROWS; starts < last; starts += TILE_ROWS) {
    EACH_ROW(POINT_ROW)
    const real *end = b + a->length * width;
    int64_t k = 0;
    do {
      if (next != no_more) __builtin_prefetch(*next++, 0, 2);
      if (unrolled) { FETCH_AND_STEP FETCH_AND_STEP FETCH_AND_STEP FETCH_AND_STEP }
      else STEP
    } while (b != end);
  }
  a->ahead->next = next;
  if (add) { EACH_ROW(ADD_ROW) }
  EACH_ROW(FINISH_ROW)
}

typedef void Tile(const Strip *a, const real *b, int64_t width, real *c, int64_t pitch, bool add);
#define DEFINE_TILE(rows, vectors)                                                                             \
  static void tile##rows##vectors(const Strip *a, const real *b, int64_t width, real *c, int64_t pitch, bool add) { \
    tile(rows, vectors, false, a, a->step, b, width, c, pitch, add);                                           \
  }
#define NAME_TILE(rows, vectors) tile##rows##vectors,
#if TILE_VECTORS == 4
#define EACH_WIDTH(DO, rows) DO(rows, 1) DO(rows, 2) DO(rows, 3) DO(rows, 4)
#else
#define EACH_WIDTH(DO, rows) DO(rows, 1) DO(rows, 2)
#endif
EACH_WIDTH(DEFINE_TILE, 2) EACH_WIDTH(DEFINE_TILE, 4) EACH_WIDTH(DEFINE_TILE, 6)
static Tile *const tiles[3][TILE_VECTORS] = {
    {EACH_WIDTH(NAME_TILE, 2)}, {EACH_WIDTH(NAME_TILE, 4)}, {EACH_WIDTH(NAME_TILE, 6)}};

#define DEFINE_FULL_TILE(step)                                                                         \
  static void full_tile##step(const Strip *a, const real *b, int64_t width, real *c, int64_t pitch, bool add) { \
    tile(TILE_ROWS, TILE_VECTORS, true, a, step, b, TILE_VECTORS * LANES, c, pitch, add);             \
  }
DEFINE_FULL_TILE(1) DEFINE_FULL_TILE(8)

// The right operand: panels of `width` columns, `apart` cells from each other. If it is not packed, each
// row is followed by a `gap`.
typedef struct {
  const real *cells;
  int64_t width, apart, gap;
} Panels;

// c (+)= a b, for up to TILE_ROWS rows. Rows are rounded up to an even number and columns to whole vectors:
// `c` has room for that.
INLINE void multiply_strip(const Strip *a, int64_t rows, Panels b, int64_t columns, real *c, int64_t pitch, bool add) {
  const bool is_full = rows > 4 && b.width == TILE_VECTORS * LANES && !b.gap && a->length % 4 == 0 &&
                       (a->step == 1 || a->step == 8) && a->ahead->end - a->ahead->next <= a->ahead->unhurried;
  for (int64_t column = 0; column < columns; column += b.width, b.cells += b.apart) {
    const int64_t vectors = (uint64_t)(MIN(b.width, columns - column) - 1) / LANES + 1;
    Tile *chosen = tiles[(rows - 1) >> 1][vectors - 1];
    if (is_full && vectors == TILE_VECTORS) chosen = a->step == 1 ? full_tile1 : full_tile8;
    chosen(a, b.cells, b.width + b.gap, c + column, pitch, add);
  }
}

// The same for any number of rows of a strided matrix.
static void multiply_block(const real *a, int64_t row_step, int64_t step, int64_t rows, int64_t length, Panels b,
                           int64_t columns, real *c, int64_t pitch, bool add, Ahead *ahead) {
  const real *starts[TILE_ROWS];
  Strip strip = {starts, 1, length, step, ahead};
  for (int64_t row = 0; row < rows; row += TILE_ROWS) {
    for (int i = 0; i < TILE_ROWS; i++) starts[i] = a + MIN(row + i, rows - 1) * row_step;
    multiply_strip(&strip, MIN(TILE_ROWS, rows - row), b, columns, c + row * pitch, pitch, add);
  }
}

// Runs are often a few cells long, where a call of memcpy would cost more than the copy.
#define COPY(type, at) (*(type *)(to + (at)) = *(const type *)(from + (at)))
INLINE void copy(real *to, const real *from, int64_t count) {
  if (count >= LANES) {
    for (int64_t i = 0; i < count - LANES; i += LANES) COPY(vector, i);
    COPY(vector, count - LANES);
  } else if (count >= 8) {
    COPY(eight, 0), COPY(eight, count - 8);
  } else if (count >= 4) {
    COPY(four, 0), COPY(four, count - 4);
  } else {
    for (int64_t i = 0; i < count; i++) to[i] = from[i];
  }
}

INLINE void clear(real *to, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) AT(to + i) = (vector){0};
  for (; i < count; i++) to[i] = 0;
}

// Hands a finished block to the epilogue, or else copies it into `out`, a matrix `out_pitch` wide.
static void deliver(const Job *job, real *out, int64_t out_pitch, const real *block, int64_t pitch, int64_t row,
                    int64_t rows, int64_t column, int64_t columns) {
  if (job->epilogue)
    job->epilogue(job->epilogue_buffers, job->epilogue_sizes, block, pitch, row, rows, column, columns);
  else
    for (int64_t i = 0; i < rows; i++) copy(out + (row + i) * out_pitch + column, block + i * pitch, columns);
}

INLINE int64_t blocks_in(int64_t total, int64_t block) { return (total + block - 1) / block; }

// How a batch of results is cut into tasks. Rows are first cut into `bands`, so that threads, which take
// neighbouring tasks, keep the same rows from one kernel to the next.
typedef struct {
  int64_t row_block, column_block, bands;
} Cuts;

typedef struct {
  int64_t batch, row, rows, column, columns;  // the last band may end in blocks without rows
} Block;

INLINE Block block_of(int64_t task, Cuts cuts, int64_t rows, int64_t columns) {
  const int64_t band = blocks_in(rows, cuts.bands);
  const int64_t down = blocks_in(band, cuts.row_block), across = blocks_in(columns, cuts.column_block);
  const int64_t top = task / down / across % cuts.bands * band, row = top + task % down * cuts.row_block;
  const int64_t column = task / down % across * cuts.column_block;
  return (Block){task / down / across / cuts.bands, row, MIN(cuts.row_block, MIN(top + band, rows) - row), column,
                 MIN(cuts.column_block, columns - column)};
}

// A pitch that is an odd number of cache lines, so that a column does not crowd into one cache set.
INLINE int64_t odd_pitch(int64_t cells) {
  const int64_t line = 64 / sizeof(real);
  return (blocks_in(cells, line) | 1) * line;
}
