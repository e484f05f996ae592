// 3x3 convolution with stride 1 by Winograd's minimal filtering: 16 multiplications for a 2x2 square of
// results, not 36. With d the 4x4 pixels under a square and g a filter, the square is
//   A' [(G g G') * (B' d B)] A,   B' = | 1  0 -1  0 |   G = | 1    0    0  |   A' = | 1  1  1  0 |
//                                      | 0  1  1  0 |       | 1/2  1/2  1/2|        | 0  1 -1 -1 |
//                                      | 0 -1  1  0 |       | 1/2 -1/2  1/2|
//                                      | 0  1  0 -1 |       | 0    0    1  |
// Summed over channels, the cellwise product becomes 16 matrix products. They are done a row of four at a
// time, which keeps a quarter as much in the cache.
// Larger squares would save more, but round ten times worse, and let a pixel disturb results outside its
// window. Even here an infinity can meet its own negative, so what is not finite is done again directly.

// Filters, as `depth` x `columns` x 9 taps. The input's gradient reads them transposed and flipped.
typedef struct {
  int64_t depth, columns, depth_step, column_step, flipped, width;
} Filters;

INLINE void spread(vector *to, vector g0, vector g1, vector g2) {
  to[0] = g0, to[1] = (g0 + g2 + g1) * (real)0.5, to[2] = (g0 + g2 - g1) * (real)0.5, to[3] = g2;
}

// buffers: filters, and the result (panel, 16, depth + 1, width), whose spare row keeps the 16 planes out of
// one cache set. A task is FILTER_ROWS rows of one panel.
enum { FILTER_ROWS = 64 };
void winograd_filters(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Filters *f = (const Filters *)job->sizes;
  const int64_t blocks = blocks_in(f->depth, FILTER_ROWS), plane = (f->depth + 1) * f->width;
  real taps[9][TILE_VECTORS * LANES], *to[9];
  for (int tap = 0; tap < 9; tap++) to[tap] = taps[f->flipped ? 8 - tap : tap];
  for (int64_t task = begin; task < end; task++) {
    const int64_t panel = task / blocks, top = task % blocks * FILTER_ROWS;
    const int64_t columns = MIN(f->width, f->columns - panel * f->width);
    clear(taps[0], sizeof taps / sizeof(real));
    for (int64_t row = top; row < MIN(top + FILTER_ROWS, f->depth); row++) {
      const real *from = (const real *)job->buffers[0] + row * f->depth_step + panel * f->width * f->column_step;
      for (int64_t j = 0; j + 8 <= columns; j += 8) transpose_eight(to, j, from + j * f->column_step, f->column_step, 8);
      for (int64_t j = 0; j < columns; j++) {
        __builtin_prefetch(from + j * f->column_step + 4 * f->depth_step);
        for (int tap = j < (columns & -8) ? 8 : 0; tap < 9; tap++) to[tap][j] = from[j * f->column_step + tap];
      }
      real *target = (real *)job->buffers[1] + panel * 16 * plane + row * f->width;
      for (int64_t j = 0; j < f->width; j += LANES) {
        vector down[3][4], across[4];
        for (int s = 0; s < 3; s++) spread(down[s], AT(taps[s] + j), AT(taps[3 + s] + j), AT(taps[6 + s] + j));
        for (int i = 0; i < 4; i++) {
          spread(across, down[0][i], down[1][i], down[2][i]);
          for (int k = 0; k < 4; k++) AT(target + (4 * i + k) * plane + j) = across[k];
        }
      }
    }
  }
}

// Squares are numbered like pixels, and known by their top left one.
INLINE int64_t halves(int64_t size) { return (size + 1) / 2; }

INLINE Pixel square_at(const Conv *c, int64_t number) {
  const int64_t across = halves(c->out_width), down = halves(c->out_height);
  return (Pixel){number / across / down, number / across % down * 2, number % across * 2};
}

INLINE void next_square(const Conv *c, Pixel *p) {
  if ((p->x += 2) < c->out_width) return;
  p->x = 0;
  if ((p->y += 2) >= c->out_height) p->y = 0, p->image++;
}

INLINE const real *input_at(const Conv *c, const real *x, Pixel p, int64_t r, int64_t s, const real *zeros) {
  const int64_t y = p.y + r - c->pad_top, at = p.x + s - c->pad_left;
  if (!inside(y, c->height) || !inside(at, c->width)) return zeros;
  return x + ((p.image * c->height + y) * c->width + at) * c->channels;
}

// Row `i` of B' d B, for `count` channels of `squares` squares from `p` on. `to` is (4, square, pitch).
static void transform_input(const Conv *c, real *to, int64_t plane, int64_t pitch, const real *x, Pixel p,
                            int64_t squares, int64_t count, int i, const real *zeros) {
  const int64_t first = (int[]){0, 1, 2, 1}[i], second = (int[]){2, 2, 1, 3}[i];
  const real sign = i == 1 ? 1 : -1;
  for (; squares--; next_square(c, &p), to += pitch) {
#define POINT(s) const real *a##s = input_at(c, x, p, first, s, zeros), *b##s = input_at(c, x, p, second, s, zeros);
#define MIX(s) const vector d##s = AT(a##s + at) + sign * AT(b##s + at);
    POINT(0) POINT(1) POINT(2) POINT(3)
    for (int64_t next = 0; next < count; next += LANES) {
      const int64_t at = MIN(next, count - LANES);  // the last vector may overlap the one before
      MIX(0) MIX(1) MIX(2) MIX(3)
      AT(to + at) = d0 - d2, AT(to + plane + at) = d1 + d2;
      AT(to + 2 * plane + at) = d2 - d1, AT(to + 3 * plane + at) = d1 - d3;
    }
  }
}

// Adds row `i` of the products, (4, square, columns), to the squares' upper and lower pixels. Each of those
// is `pitch` long. Returns zeros, or NaN where a finished cell is not finite.
INLINE vector collect(const int i, real *upper, real *lower, int64_t pitch, const real *m, int64_t plane,
                      int64_t m_pitch, int64_t squares, int64_t columns) {
  vector probe = {0};
  for (; squares--; m += m_pitch, upper += 2 * pitch, lower += 2 * pitch)
    for (int64_t j = 0; j < columns; j += LANES) {
      const vector m1 = AT(m + plane + j), m2 = AT(m + 2 * plane + j);
      const vector left = AT(m + j) + m1 + m2, right = m1 - m2 - AT(m + 3 * plane + j);
      if (i == 0) AT(upper + j) = left, AT(upper + pitch + j) = right;
      if (i == 1) AT(lower + j) = left, AT(lower + pitch + j) = right;
      if (i == 1 || i == 2) AT(upper + j) += left, AT(upper + pitch + j) += right;
      if (i >= 2) AT(lower + j) -= left, AT(lower + pitch + j) -= right;
      if (i == 2) probe += (AT(upper + j) + AT(upper + pitch + j)) * 0;
      if (i == 3) probe += (AT(lower + j) + AT(lower + pitch + j)) * 0;
    }
  return probe;
}

INLINE bool is_zero(vector probe) {
  for (int lane = 0; lane < LANES; lane++)
    if (probe[lane] != 0) return false;
  return true;
}

// One cell of the result by its definition. NaN is final, which keeps a diverged network from crawling.
static real direct_cell(const Job *job, Pixel p, int64_t column, const real *zeros) {
  const Conv *c = (const Conv *)job->sizes;
  const Filters *f = (const Filters *)(c + 1);
  const real *x = job->buffers[0], *filter = (const real *)job->buffers[1] + column * f->column_step;
  real sum = 0;
  for (int tap = 0; tap < 9; tap++) {
    const real *pixel = input_at(c, x, p, tap / 3, tap % 3, zeros), *w = filter + (f->flipped ? 8 - tap : tap);
    if (f->flipped && pixel == zeros) continue;  // a gradient has no padding to multiply
    for (int64_t i = 0; i < f->depth && sum == sum; i++) sum += pixel[i] * w[i * f->depth_step];
  }
  return sum;
}

// The squares from number `first` on, `count` at most, that lie side by side.
typedef struct {
  Pixel corner;
  int64_t squares, pixels, row;  // `pixels` in each of its two lines; `row` numbers the corner
} Stretch;

INLINE Stretch stretch_at(const Conv *c, int64_t first, int64_t count) {
  const Pixel p = square_at(c, first);
  const int64_t pixels = MIN(2 * count, c->out_width - p.x);
  return (Stretch){p, halves(pixels), pixels, (p.image * c->out_height + p.y) * c->out_width + p.x};
}

#define EACH_STRETCH(s, first, count) \
  for (int64_t done = 0; done < (count) && (s = stretch_at(c, (first) + done, (count) - done), true); done += s.squares)

// Line `r` of the pixels under these squares.
static void expect_line(Ahead *ahead, const Conv *c, const real *x, int64_t first, int64_t squares, int64_t r) {
  Stretch s;
  EACH_STRETCH(s, first, squares) {
    const int64_t line = s.corner.image * c->height + s.corner.y + r - c->pad_top;
    expect(ahead, x + (line * c->width + s.corner.x) * c->channels, 0, 1, s.pixels * c->channels);
  }
}

// Hands over the squares' upper and lower pixels, after mending what is not finite, if `mend` says to look.
static void deliver_squares(const Job *job, real *const *lines, int64_t first, int64_t squares, int64_t column,
                            int64_t columns, bool mend, const real *zeros) {
  const Conv *c = (const Conv *)job->sizes;
  const int64_t pitch = c->column_block;
  Stretch s;
  EACH_STRETCH(s, first, squares)
    for (int64_t r = 0; r < MIN(2, c->out_height - s.corner.y); r++) {
      real *block = lines[r] + 2 * done * pitch;
      for (int64_t at = 0; mend && at < s.pixels; at++)
        for (int64_t j = 0; j < columns; j++)
          if (!__builtin_isfinite(block[at * pitch + j]))
            block[at * pitch + j] =
                direct_cell(job, (Pixel){s.corner.image, s.corner.y + r, s.corner.x + at}, column + j, zeros);
      deliver(job, job->buffers[3], c->filters, block, pitch, s.row + r * c->out_width, s.pixels, column, columns);
    }
}

// buffers: x, filters, transformed filters, y. sizes: a Conv, then its Filters.
// A task is `row_block` squares for `column_block` filters, which are multiplied `depth_block` at a time.
void winograd(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const real *x = job->buffers[0];
  const int64_t all_squares = c->images * halves(c->out_height) * halves(c->out_width);
  const int64_t down = blocks_in(all_squares, c->row_block), pitch = c->column_block;
  const int64_t width = c->panel_width, plane = (c->channels + 1) * width;
  const int64_t v_pitch = odd_pitch(c->channels), v_plane = odd_pitch(c->row_block * v_pitch);
  const int64_t m_pitch = c->depth_block, m_plane = odd_pitch(c->row_block * m_pitch);
  real *v = scratch, *m = v + 4 * v_plane, *upper = m + 4 * m_plane;
  real *lower = upper + odd_pitch(2 * c->row_block * pitch), *zeros = lower + 2 * c->row_block * pitch;
  Ahead ahead;
  clear(zeros, c->channels);

  for (int64_t task = begin; task < end; task++) {
    const int64_t first = task % down * c->row_block, column = task / down * pitch;
    const int64_t squares = MIN(c->row_block, all_squares - first), columns = MIN(pitch, c->filters - column);
    const real *panels = (const real *)job->buffers[2] + column / width * 16 * plane;
    vector probe = {0};
    for (int i = 0; i < 4; i++) {
      transform_input(c, v, v_plane, v_pitch, x, square_at(c, first), squares, c->channels, i, zeros);
      for (int64_t left = 0; left < columns; left += m_pitch) {
        const int64_t count = MIN(m_pitch, columns - left), right = (left + count) % columns;
        for (int j = 0; j < 4; j++) {
          const int64_t number = left / width * 16 + 4 * i + j;  // of this product's first plane of filters
          const int64_t next = j < 3 ? number + 1 : right / width * 16 + 4 * (i + !right) % 16;
          forget(&ahead);
          expect(&ahead, panels + next * plane, 16 * plane, blocks_in(count, width), plane);
          if (left == 0 && j == 0 && i == 2) expect_line(&ahead, c, x, first, squares, 3);
          if (left == 0 && j == 0 && i == 3) expect_line(&ahead, c, x, first + squares, squares, 2);
          Stretch s;
          if (left == 0 && j >= 2 && i == 3)
            EACH_STRETCH(s, first, squares)
              expect_delivery(&ahead, job, job->buffers[3], c->filters, s.row + (j - 2) * c->out_width, s.pixels,
                              column, columns);
          spread_over(&ahead, squares, c->channels, blocks_in(count, width));
          multiply_block(v + j * v_plane, v_pitch, 1, squares, c->channels,
                         (Panels){panels + number * plane, width, 16 * plane}, count, m + j * m_plane, m_pitch,
                         false, &ahead);
        }
#define COLLECT(row) \
  if (i == row) probe += collect(row, upper + left, lower + left, pitch, m, m_plane, m_pitch, squares, count);
        COLLECT(0) COLLECT(1) COLLECT(2) COLLECT(3)
      }
    }
    deliver_squares(job, (real *[]){upper, lower}, first, squares, column, columns, !is_zero(probe), zeros);
  }
}
