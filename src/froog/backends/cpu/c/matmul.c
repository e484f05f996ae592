// Matrix products. The right operand is first packed into panels that a tile reads front to back.

// A batch is two axes, so that (batch, heads) views of a packed projection need no copy.
typedef struct {
  int64_t batches, inner_batches, rows, columns, outer_step, inner_step, row_step, column_step;
} Matrices;

INLINE int64_t start_of(const Matrices *m, int64_t batch) {
  return batch / m->inner_batches * m->outer_step + batch % m->inner_batches * m->inner_step;
}

// Filters come as (channel, tap) and are used as (tap, channel), along the rows or along the columns.
typedef struct {
  Matrices b;
  int64_t width, row_block, row_taps, column_taps, stored;
} Packing;

// For a matrix that lies column by column, as a linear layer's weight does. The last square overlaps.
INLINE void pack_squares(const Stored stored, real *to, int64_t width, const void *from, int64_t step, int64_t rows,
                         int64_t columns) {
  for (int64_t left = 0; left < columns; left += LANES)
    for (int64_t next = 0; next < rows; next += LANES) {
      const int64_t row = MIN(next, rows - LANES);
      vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = read_vector(from, MIN(left + i, columns - 1) * step + row, stored);
      transpose_square(square);
      UNROLLED for (int i = 0; i < LANES; i++) AT(to + (row + i) * width + left) = square[i];
    }
}

// Two bfloat16s are turned as one float, and parted afterwards.
static void pack_pairs(real *to, int64_t width, const uint16_t *from, int64_t step, int64_t rows, int64_t columns) {
  typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(2), may_alias));
  for (int64_t left = 0; left < columns; left += LANES)
    for (int64_t next = 0; next < rows; next += 2 * LANES) {
      const int64_t row = MIN(next, rows - 2 * LANES);
      vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = (vector)(*(const words *)(from + MIN(left + i, columns - 1) * step + row));
      transpose_square(square);
      UNROLLED for (int i = 0; i < LANES; i++) {
        AT(to + (row + 2 * i) * width + left) = (vector)((words)square[i] << 16);
        AT(to + (row + 2 * i + 1) * width + left) = (vector)((words)square[i] & 0xffff0000);
      }
    }
}

INLINE void pack_lines(const Stored stored, real *to, int64_t width, const void *from, const Matrices *m, int64_t rows,
                       int64_t columns) {
  for (int64_t row = 0; row < rows; row++)
    read_line(stored, to + row * width, cell_at(from, row * m->row_step, stored), m->column_step, columns);
}

static void pack_reals(const Packing *p, real *target, const real *source, int64_t first, int64_t top, int64_t bottom) {
  const Matrices *m = &p->b;
  const int64_t columns = MIN(p->width, m->columns - first);
  if (p->row_taps * p->column_taps == 1 && m->column_step == 1) {
    const int64_t whole = blocks_in(columns, LANES) * LANES;
    for (int64_t row = top; row < bottom; row++) {
      // Unused columns may hold whatever follows, as long as that is part of the matrix.
      const bool has_more = whole - columns <= (m->rows - 1 - row) * m->row_step && m->row_step == m->columns;
      if (columns < whole && !has_more) clear(target + row * p->width, whole);
      copy(target + row * p->width, source + row * m->row_step + first, has_more ? whole : columns);
    }
    return;
  }
  const int64_t row_channels = m->rows / p->row_taps, column_channels = m->columns / p->column_taps;
  int64_t offsets[TILE_VECTORS * LANES];
  for (int64_t j = 0, tap = first / column_channels, channel = first % column_channels; j < columns; j++) {
    offsets[j] = (channel * p->column_taps + tap) * m->column_step;
    if (++channel == column_channels) channel = 0, tap++;
  }
  // Sixteen columns at a time: any more far-apart lines, and they would evict each other.
  for (int64_t left = 0; left < columns; left += 16) {
    const int64_t right = MIN(left + 16, columns);
    for (int64_t row = top, tap = top % p->row_taps, channel = top / p->row_taps; row < bottom; row += 8) {
      const int64_t count = MIN(8, bottom - row);
      const real *from = source + row * m->row_step;
      real *to[8];
      for (int i = 0; i < count; i++) {
        to[i] = target + (tap * row_channels + channel) * p->width;
        if (++tap == p->row_taps) tap = 0, channel++;
        if (left == 0 && columns % LANES) AT(to[i] + columns / LANES * LANES) = (vector){0};
      }
      int64_t done = left;
      if (p->column_taps == 1 && m->row_step == 1 && count == 8) {
        for (; done + 8 <= right; done += 8) transpose_eight(to, done, from + offsets[done], m->column_step, 8);
        for (; done < right && done + 8 <= p->width; done += 8)
          transpose_eight(to, done, from + offsets[done], m->column_step, right - done);
      }
      for (int i = 0; i < count; i++)
        for (int64_t j = done; j < right; j++) to[i][j] = from[i * m->row_step + offsets[j]];
    }
  }
}

// Packs rows `top` to `bottom` of the panel that starts at column `first`. Row 0 belongs at `target`.
static void pack_panel(const Packing *p, real *target, const void *source, int64_t first, int64_t top, int64_t bottom) {
  const Matrices *m = &p->b;
  const int64_t rows = bottom - top, columns = MIN(p->width, m->columns - first);
  const void *corner = cell_at(source, top * m->row_step + first * m->column_step, p->stored);
  const bool by_squares = p->row_taps * p->column_taps == 1 && m->row_step == 1 && m->column_step != 1 && rows >= LANES;
  if (!ONLY_REAL && by_squares && p->stored == AS_BFLOAT16 && rows >= 2 * LANES)
    pack_pairs(target + top * p->width, p->width, corner, m->column_step, rows, columns);
  else if (by_squares && (p->stored || LANES > 8))
    FOR_STORED(p->stored, pack_squares, target + top * p->width, p->width, corner, m->column_step, rows, columns);
  else if (!ONLY_REAL && p->stored)
    FOR_STORED(p->stored, pack_lines, target + top * p->width, p->width, corner, m, rows, columns);
  else
    pack_reals(p, target, source, first, top, bottom);
}

// buffers: b, and the result (batch, panel, row, width). A task is a block of rows of one panel.
void pack(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Packing *p = (const Packing *)job->sizes;
  const int64_t rows = p->b.rows, panels = blocks_in(p->b.columns, p->width), blocks = blocks_in(rows, p->row_block);
  for (int64_t task = begin; task < end; task++) {
    const int64_t top = task % blocks * p->row_block, panel = task / blocks % panels;
    const void *source = cell_at(job->buffers[0], start_of(&p->b, task / blocks / panels), p->stored);
    pack_panel(p, (real *)job->buffers[1] + task / blocks * rows * p->width, source, panel * p->width, top, MIN(top + p->row_block, rows));
  }
}

// A transposed left operand would be read a few cells from each far line. This lays out each of its strips
// front to back, eight cells to a step, with `apart` steps from one strip to the next.
static void turn(eight *to, int64_t apart, const real *a, int64_t step, int64_t rows, int64_t length) {
  for (int64_t first = 0; first < length; first += 4) {  // more lines at once may all want one set of the cache
    const int64_t last = MIN(first + 4, length);
    eight *strip = to;
    for (int64_t row = 0; row < rows; row += TILE_ROWS, strip += apart) {
      if (row + 8 <= rows) {
        for (int64_t k = first; k < last; k++) strip[k] = *(const eight *)(a + k * step + row);
        continue;
      }
      for (int64_t k = first; k < last; k++)
        for (int i = 0; i < TILE_ROWS; i++) strip[k][i] = a[k * step + MIN(row + i, rows - 1)];
    }
  }
}

typedef struct {
  Matrices a;
  Packing right;
  Cuts cuts;
  int64_t depth_block, is_packed, fetches;
} Product;

// Where a block's rows of the left operand start, its matrix of the right one, and its panels if that is packed.
INLINE const real *left_of(const Job *job, Block part) {
  const Matrices *m = &((const Product *)job->sizes)->a;
  return (const real *)job->buffers[0] + start_of(m, part.batch) + part.row * m->row_step;
}

INLINE const void *right_of(const Job *job, Block part) {
  const Packing *right = &((const Product *)job->sizes)->right;
  return cell_at(job->buffers[1], start_of(&right->b, part.batch), right->stored);
}

INLINE const real *panels_of(const Job *job, Block part) {
  const Packing *right = &((const Product *)job->sizes)->right;
  const int64_t panel = part.batch * blocks_in(right->b.columns, right->width) + part.column / right->width;
  return (const real *)job->buffers[1] + panel * right->b.rows * right->width;
}

static void expect_piece(Ahead *ahead, const void *corner, Stored stored, const Matrices *m, int64_t rows, int64_t columns) {
  const int64_t size = stored ? 2 : sizeof(real);
  if (m->column_step == 1) expect_bytes(ahead, corner, m->row_step * size, rows, columns * size);
  else if (m->row_step == 1) expect_bytes(ahead, corner, m->column_step * size, columns, rows * size);
}

// What the block `next` reads for the piece of the depth from `k`, but for what `now` has in the cache.
static void expect_operands(Ahead *ahead, const Job *job, Block now, Block next, int64_t k, bool with_right) {
  const Product *p = (const Product *)job->sizes;
  const Matrices *right = &p->right.b;
  if (next.batch >= p->a.batches || next.rows <= 0) return;
  const int64_t depth = right->rows, length = MIN(p->depth_block, depth - k), width = p->right.width;
  const bool is_new = length < depth || next.batch != now.batch;
  if (is_new || next.row != now.row)
    expect_piece(ahead, left_of(job, next) + k * p->a.column_step, AS_REAL, &p->a, next.rows, length);
  if (!with_right || (!is_new && next.column == now.column)) return;
  const int64_t corner = k * right->row_step + next.column * right->column_step;
  if (p->is_packed) expect(ahead, panels_of(job, next) + k * width, depth * width, blocks_in(next.columns, width), length * width);
  else expect_piece(ahead, cell_at(right_of(job, next), corner, p->right.stored), p->right.stored, right, length, next.columns);
}

// Sums one block of the result in the scratch, a piece of the depth at a time. If b comes unpacked, each piece
// is packed just then, into the cache. With very few rows, it is not worth packing at all.
static void sum_tiles(const Job *job, Block part, Block following, real *block) {
  const Product *p = (const Product *)job->sizes;
  const Matrices *m = &p->a, *right = &p->right.b;
  const int64_t depth = m->columns, width = p->right.width, rows = part.rows, column = part.column, columns = part.columns;
  const int64_t pitch = p->cuts.column_block, step = m->column_step, apart = p->depth_block + 2;
  real *piece = block + p->cuts.row_block * pitch;
  eight *turned = (eight *)(piece + p->depth_block * pitch);
  // Lines that lie fairly near each other are worth turning only for several panels.
  const bool turns = m->row_step == 1 && step > (pitch > width ? 32 : 128);
  const bool reads_in_place =
      !p->is_packed && !p->right.stored && m->rows <= 4 * TILE_ROWS && right->column_step == 1 && right->row_step;
  Ahead ahead;
  for (int64_t k = 0; k < depth; k += p->depth_block) {
    const int64_t length = MIN(p->depth_block, depth - k), rest = depth - k - length;
    const real *a = left_of(job, part) + k * step;
    forget(&ahead);
    if (!rest) expect_delivery(&ahead, job, job->buffers[2], right->columns, part.batch * m->rows + part.row, rows, column, columns);
    if (p->fetches) expect_operands(&ahead, job, part, rest ? part : following, rest ? k + length : 0, !reads_in_place);
    spread_over(&ahead, rows, length, blocks_in(columns, width));
    Panels b = {piece, width, length * width, 0};
    if (p->is_packed) {
      b = (Panels){panels_of(job, part) + k * width, width, depth * width, 0};
    } else if (reads_in_place && (columns % LANES == 0 || rest * right->row_step >= LANES)) {
      // A ragged last vector takes in whatever follows it, as long as that lies within the matrix.
      b = (Panels){(const real *)right_of(job, part) + k * right->row_step + column, width, width, right->row_step - width};
    } else {
      for (int64_t j = 0; j < columns; j += width)
        pack_panel(&p->right, piece + j * length - k * width, right_of(job, part), column + j, k, k + length);
    }
    if (!turns) {
      multiply_block(a, m->row_step, step, rows, length, b, columns, block, pitch, k > 0, &ahead);
      continue;
    }
    turn(turned, apart, a, step, rows, length);
    for (int64_t top = 0; top < rows; top += TILE_ROWS)
      multiply_block((const real *)(turned + top / TILE_ROWS * apart), 1, 8, MIN(TILE_ROWS, rows - top), length, b,
                     columns, block + top * pitch, pitch, k > 0, &ahead);
  }
}

// c = a b, where rows of `a` and columns of `b` both lie along the depth, so that nothing needs packing. Four
// far-apart columns are read together, because memory serves several streams faster than one.
enum { STREAMS = 4, DOT_ROWS = TILE_VECTORS };

// Sums for `together` rows, of which `rows` are wanted. Each stream's column is `at`.
INLINE void dot_tile(const Stored stored, const int together, const real *a, int64_t row_step, int64_t rows, int64_t depth,
                     const void *b, int64_t column_step, const int64_t *at, real *c, int64_t pitch) {
  vector sums[MAX(LANES, STREAMS * DOT_ROWS)];
  real found[MAX(LANES, STREAMS * DOT_ROWS)];
  UNROLLED for (int i = 0; i < MAX(LANES, STREAMS * together); i++) sums[i] = (vector){0};
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES)
    UNROLLED for (int j = 0; j < STREAMS; j++) {
      __builtin_prefetch((const char *)cell_at(b, at[j] * column_step + k, stored) + 1024);
      const vector weights = read_vector(b, at[j] * column_step + k, stored);
      UNROLLED for (int i = 0; i < together; i++) sums[i * STREAMS + j] += AT(a + MIN(i, rows - 1) * row_step + k) * weights;
    }
  UNROLLED for (int i = 0; i < STREAMS * together; i += LANES) AT(found + i) = totals(sums + i);
  for (int64_t i = 0; i < MIN(together, rows); i++)
    for (int j = 0; j < STREAMS; j++) {
      real sum = found[i * STREAMS + j];
      for (int64_t rest = k; rest < depth; rest++) sum += a[i * row_step + rest] * read_cell(b, at[j] * column_step + rest, stored);
      c[i * pitch + at[j]] = sum;
    }
}

INLINE void dot_products(const Stored stored, const real *a, int64_t row_step, int64_t rows, int64_t depth, const void *b,
                         int64_t column_step, int64_t columns, real *c, int64_t pitch) {
  for (int64_t first = 0, apart = blocks_in(columns, STREAMS); first < apart; first++) {
    int64_t at[STREAMS], row = 0;
    UNROLLED for (int j = 0; j < STREAMS; j++) at[j] = MIN(first + j * apart, columns - 1);
    for (; row + 1 < rows; row += DOT_ROWS)
      dot_tile(stored, DOT_ROWS, a + row * row_step, row_step, rows - row, depth, b, column_step, at, c + row * pitch, pitch);
    if (row < rows) dot_tile(stored, 1, a + row * row_step, row_step, 1, depth, b, column_step, at, c + row * pitch, pitch);
  }
}

// A tile would wait for each of one row's few sums. This takes two vectors of a panel, and two steps, at a time.
static void one_row(const real *a, int64_t step, int64_t depth, const real *panel, int64_t width, int64_t columns, real *c) {
  for (int64_t left = 0; left < columns; left += 2 * LANES) {
    const int64_t second = left + LANES < columns ? LANES : 0;
    const real *b = panel + left;
    vector even = {0}, even2 = {0}, odd = {0}, odd2 = {0};
    int64_t k = 0;
    for (; k + 1 < depth; k += 2, b += 2 * width) {
      even += a[k * step] * AT(b), even2 += a[k * step] * AT(b + second);
      odd += a[(k + 1) * step] * AT(b + width), odd2 += a[(k + 1) * step] * AT(b + width + second);
    }
    if (k < depth) even += a[k * step] * AT(b), even2 += a[k * step] * AT(b + second);
    AT(c + left) = even + odd, AT(c + left + second) = even2 + odd2;
  }
}

// buffers: a, b, the result. A task is one block of the result.
void matmul(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Product *p = (const Product *)job->sizes;
  const Matrices *m = &p->a, *right = &p->right.b;
  const int64_t depth = m->columns, pitch = p->cuts.column_block, shorter_side = MIN(m->rows, right->columns);
  const bool lie_along_depth = !p->is_packed && m->column_step == 1 && right->row_step == 1;
  for (int64_t task = begin; task < end; task++) {
    const Block part = block_of(task, p->cuts, m->rows, right->columns);
    if (part.rows <= 0) continue;
    if (lie_along_depth && shorter_side <= 8 && depth >= 16 * shorter_side)
      FOR_STORED(p->right.stored, dot_products, left_of(job, part), m->row_step, part.rows, depth,
                 cell_at(right_of(job, part), part.column * right->column_step, p->right.stored), right->column_step,
                 part.columns, scratch, pitch);
    else if (p->is_packed && m->rows == 1)
      for (int64_t j = 0, width = p->right.width; j < part.columns; j += width)
        one_row(left_of(job, part), m->column_step, depth, panels_of(job, part) + j * depth, width,
                MIN(width, part.columns - j), (real *)scratch + j);
    else
      sum_tiles(job, part, block_of(task + 1, p->cuts, m->rows, right->columns), scratch);
    deliver(job, job->buffers[2], right->columns, scratch, pitch, part.batch * m->rows + part.row, part.rows,
            part.column, part.columns);
  }
}
