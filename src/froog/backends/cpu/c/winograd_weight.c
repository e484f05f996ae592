// In the terms of winograd.c, the filters' gradient is G' [(B' d B) * (A e A')] G, summed over dy's squares e.

INLINE const real *result_at(const Conv *c, const real *dy, Pixel p, int64_t r, int64_t s, const real *zeros) {
  const int64_t y = p.y + r, at = p.x + s;
  if (y >= c->out_height || at >= c->out_width) return zeros;
  return dy + ((p.image * c->out_height + y) * c->out_width + at) * c->filters;
}

// Row `i` of A e A', as four sets of panels. `count` is a multiple of LANES.
static void transform_gradient(const Conv *c, real *to, int64_t plane, int64_t panel_cells, const real *dy, Pixel p,
                               int64_t squares, int64_t count, int i, const real *zeros) {
  const real sign = i == 1 ? 1 : -1;
  for (; squares--; next_square(c, &p), to += c->panel_width) {
    const real *a0 = zeros, *a1 = zeros, *b0 = zeros, *b1 = zeros;
    if (i < 3) a0 = result_at(c, dy, p, 0, 0, zeros), a1 = result_at(c, dy, p, 0, 1, zeros);
    if (i > 0) b0 = result_at(c, dy, p, 1, 0, zeros), b1 = result_at(c, dy, p, 1, 1, zeros);
    real *panel = to;
    for (int64_t at = 0, j = 0; at < count; at += LANES, j += LANES) {
      if (j == c->panel_width) j = 0, panel += panel_cells;
      MIX(0) MIX(1)
      AT(panel + j) = d0, AT(panel + plane + j) = d0 + d1;
      AT(panel + 2 * plane + j) = d0 - d1, AT(panel + 3 * plane + j) = -d1;
    }
  }
}

INLINE void narrow(vector *to, vector u0, vector u1, vector u2, vector u3) {
  const vector mean = (u1 + u2) * (real)0.5;
  to[0] = u0 + mean, to[1] = (u1 - u2) * (real)0.5, to[2] = mean + u3;
}

// From sums (16, channel, pitch) to `dw` (filter, channel, tap). Returns whether all of it is finite.
static bool write_gradient(const Conv *c, real *dw, const real *sums, int64_t plane, int64_t pitch, int64_t count,
                           int64_t columns) {
  vector probe = {0};
  for (int64_t j = 0; j < columns; j += LANES)
    for (int64_t channel = 0; channel < count; channel++) {
      const real *u = sums + channel * pitch + j;
      vector across[4][3], down[3], taps[9];
      for (int i = 0; i < 4; i++, u += 4 * plane)
        narrow(across[i], AT(u), AT(u + plane), AT(u + 2 * plane), AT(u + 3 * plane));
      for (int s = 0; s < 3; s++) {
        narrow(down, across[0][s], across[1][s], across[2][s], across[3][s]);
        for (int r = 0; r < 3; r++) taps[3 * r + s] = down[r], probe += down[r] * 0;
      }
      real *to[LANES];
      for (int lane = 0; lane < LANES; lane++) to[lane] = dw + ((j + lane) * c->channels + channel) * 9;
      for (int lane = 0; lane + 8 <= LANES; lane += 8) transpose_eight(to + lane, 0, (const real *)taps + lane, LANES);
      for (int lane = 0; lane < LANES; lane++)
        for (int tap = LANES < 8 ? 0 : 8; tap < 9; tap++) to[lane][tap] = taps[tap][lane];
    }
  return is_zero(probe);
}

// Like `conv_weight`, for channels and filters that fill whole vectors. Parts are lines of squares, of
// which `depth_block` are multiplied at a time.
void winograd_weight(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t down = blocks_in(c->channels, c->row_block), across = blocks_in(c->filters, c->column_block);
  const int64_t lines = c->images * halves(c->out_height), panel_cells = (c->depth_block + 1) * c->panel_width;
  const int64_t v_pitch = odd_pitch(c->row_block), v_plane = odd_pitch(c->depth_block * v_pitch);
  const int64_t e_plane = odd_pitch(c->column_block / c->panel_width * panel_cells);
  const int64_t pitch = odd_pitch(c->column_block), plane = odd_pitch(c->row_block * pitch);
  real *v = scratch, *e = v + 4 * v_plane, *sums = e + 4 * e_plane, *zeros = sums + 16 * plane;
  Ahead ahead;

  for (int64_t task = begin; task < end; task++) {
    const int64_t channel = task % down * c->row_block, column = task / down % across * c->column_block;
    const int64_t count = MIN(c->row_block, c->channels - channel);
    const int64_t columns = MIN(c->column_block, c->filters - column);
    const int64_t part = task / down / across;
    const int64_t first = lines * part / c->parts * halves(c->out_width);
    const int64_t last = lines * (part + 1) / c->parts * halves(c->out_width);
    const real *x = (const real *)job->buffers[0] + channel, *dy = (const real *)job->buffers[1] + column;
    const int64_t at_once = blocks_in(last - first, blocks_in(last - first, c->depth_block));
    clear(zeros, MAX(count, columns));  // each time, since `sum_patches` uses the same scratch
    forget(&ahead);
    for (int i = 0; i < 4; i++)
      for (int64_t square = first; square < last; square += at_once) {
        const int64_t length = MIN(at_once, last - square);
        transform_input(c, v, v_plane, v_pitch, x, square_at(c, square), length, count, i, zeros);
        transform_gradient(c, e, e_plane, panel_cells, dy, square_at(c, square), length, columns, i, zeros);
        for (int j = 0; j < 4; j++)
          multiply_block(v + j * v_plane, 1, v_pitch, count, length,
                         (Panels){e + j * e_plane, c->panel_width, panel_cells}, columns, sums + (4 * i + j) * plane,
                         pitch, square > first, &ahead);
      }
    real *dw = (real *)job->buffers[2] + ((part * c->filters + column) * c->channels + channel) * 9;
    if (write_gradient(c, dw, sums, plane, pitch, count, columns)) continue;
    sum_patches(job, task, stretch_at(c, first, 1).row, stretch_at(c, last, 1).row, scratch);
  }
}
