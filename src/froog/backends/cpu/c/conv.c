// Convolution and its two gradients on channels-last tensors, as products that never build the big matrix.

typedef struct {
  int64_t images, height, width, channels, out_height, out_width, filters, groups;
  int64_t filter_height, filter_width, stride_y, stride_x, pad_top, pad_left, dilation_y, dilation_x;
  int64_t panel_width, row_block, column_block, depth_block;  // each kernel says what these block
  int64_t run;    // taps of a filter row that are read as one run of cells: 1, or all of them
  int64_t parts;  // into how many pieces the images' rows, or the pixels, are split
} Conv;

typedef struct {
  int64_t image, y, x;
} Pixel;

INLINE Pixel output_pixel(const Conv *c, int64_t number) {
  return (Pixel){number / c->out_width / c->out_height, number / c->out_width % c->out_height, number % c->out_width};
}

INLINE void advance(const Conv *c, Pixel *p) {
  if (++p->x < c->out_width) return;
  p->x = 0;
  if (++p->y == c->out_height) p->y = 0, p->image++;
}

INLINE bool inside(int64_t at, int64_t size) { return (uint64_t)at < (uint64_t)size; }

// Copies `count` channels of `taps` neighbouring pixels, with zeros for those beyond the image's edge.
INLINE void copy_padded(const Conv *c, real *to, const real *line, int64_t x, int64_t taps, int64_t count) {
  for (int64_t tap = 0; tap < taps; tap++, to += count) {
    if (inside(x + tap, c->width)) copy(to, line + (x + tap) * c->channels, count);
    else clear(to, count);
  }
}

// Whether the filter, with its corner at (y, x), lies wholly inside an image of `lines` lines.
INLINE bool is_interior(const Conv *c, int64_t y, int64_t x, int64_t lines) {
  return y >= 0 && y + (c->filter_height - 1) * c->dilation_y < lines &&
         x >= 0 && x + (c->filter_width - 1) * c->dilation_x < c->width;
}

// Where a run of taps starts, seen from the filter's corner: in pixels, and in cells.
typedef struct {
  int64_t y, x, offset;
} Run;

static void list_runs(const Conv *c, Run *runs, int64_t channels) {
  for (int64_t r = 0; r < c->filter_height; r++)
    for (int64_t s = 0; s < c->filter_width; s += c->run)
      *runs++ = (Run){r * c->dilation_y, s * c->dilation_x, (r * c->dilation_y * c->width + s * c->dilation_x) * channels};
}

// One row of a strip: where each run starts for output pixel `p`. What hangs over an edge is put together
// in `edge`.
INLINE void point_at(const Conv *c, const real **starts, const real *x, Pixel p, const Run *runs, int64_t count,
                     const real *zeros, real *edge) {
  const int64_t y0 = p.y * c->stride_y - c->pad_top, x0 = p.x * c->stride_x - c->pad_left;
  const real *corner = x + ((p.image * c->height + y0) * c->width + x0) * c->channels;
  if (is_interior(c, y0, x0, c->height)) {
    for (int64_t i = 0; i < count; i++) starts[i * TILE_ROWS] = corner + runs[i].offset;
    return;
  }
  if (c->run == 1) {
    for (int64_t i = 0; i < count; i++) {
      const bool is_pixel = inside(y0 + runs[i].y, c->height) & inside(x0 + runs[i].x, c->width);
      starts[i * TILE_ROWS] = is_pixel ? corner + runs[i].offset : zeros;
    }
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    const int64_t at = x0 + runs[i].x;
    const real *start = corner + runs[i].offset;
    if (!inside(y0 + runs[i].y, c->height) || at + c->run <= 0 || at >= c->width) {
      start = zeros;
    } else if (at < 0 || at + c->run > c->width) {
      copy_padded(c, edge + i * c->run * c->channels, start - at * c->channels, at, c->run, c->channels);
      start = edge + i * c->run * c->channels;
    }
    starts[i * TILE_ROWS] = start;
  }
}

// The pixels that the block `next` will be the first to read: those under the last row of its filters.
static void expect_pixels(Ahead *ahead, const Conv *c, const real *x, Block now, Block next) {
  if (next.batch || next.rows <= 0 || next.row == now.row) return;
  const Pixel first = output_pixel(c, next.row), last = output_pixel(c, next.row + next.rows - 1);
  const int64_t down = (c->filter_height - 1) * c->dilation_y - c->pad_top;
  const int64_t start = (first.image * c->height + first.y * c->stride_y + down) * c->width + first.x * c->stride_x;
  const int64_t end = (last.image * c->height + last.y * c->stride_y + down) * c->width + (last.x + 1) * c->stride_x;
  if (c->stride_y == 1 && end > start) expect(ahead, x + start * c->channels, 0, 1, (end - start) * c->channels);
}

// buffers: x, packed filters (group, panel, tap and channel, width), y.
// A task is a block of pixels (rows) and filters (columns) of one group, in one of `parts` bands.
void conv(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t pixels = c->images * c->out_height * c->out_width, pitch = c->column_block;
  const int64_t taps = c->filter_height * c->filter_width, panel_cells = taps * channels * c->panel_width;
  const int64_t run_count = taps / c->run, run_cells = c->run * channels, at_once = MAX(1, c->depth_block / run_cells);
  const bool pointwise = taps == 1 && c->stride_y * c->stride_x == 1 && c->out_height == c->height && c->out_width == c->width;
  const bool is_last_use = pixels <= 2 * c->parts * c->row_block;
  real *block = scratch, *zeros = block + c->row_block * pitch, *edges = zeros + c->depth_block;
  const real **starts = (const real **)(edges + TILE_ROWS * c->depth_block);
  Run *runs = (Run *)(starts + TILE_ROWS * at_once);
  Ahead ahead;
  clear(zeros, c->depth_block);
  list_runs(c, runs, c->channels);

  for (int64_t task = begin; task < end; task++) {
    const Cuts cuts = {c->row_block, c->column_block, c->parts};
    const Block part = block_of(task / c->groups, cuts, pixels, filters), next = block_of(task + 1, cuts, pixels, filters);
    const int64_t group = task % c->groups, row = part.row, rows = part.rows, column = part.column, columns = part.columns;
    if (rows <= 0) continue;
    const real *panels = (const real *)job->buffers[1] +
                         (group * blocks_in(filters, c->panel_width) + column / c->panel_width) * panel_cells;
    const int64_t panel_count = blocks_in(columns, c->panel_width);
    for (int64_t first = 0; first < run_count; first += at_once) {
      for (int64_t cell = 0; cell < run_cells; cell += c->depth_block) {
        const Strip strip = {starts, MIN(at_once, run_count - first), MIN(c->depth_block, run_cells - cell), 1, &ahead};
        const Panels w = {panels + (first * run_cells + cell) * c->panel_width, c->panel_width, panel_cells};
        const real *x = (const real *)job->buffers[0] + group * channels + cell;
        const int64_t done = first * run_cells + cell + strip.pieces * strip.length, left = taps * channels - done;
        forget(&ahead);
        if (!left) expect_delivery(&ahead, job, job->buffers[2], c->filters, row, rows, group * filters + column, columns);
        if (is_last_use)  // so the filters that come next are not in the cache
          expect(&ahead, left ? panels + done * c->panel_width : panels + panel_count * panel_cells, panel_cells, panel_count,
                 MIN(left ? left : done, c->depth_block) * c->panel_width);
        if (!left && c->groups == 1) expect_pixels(&ahead, c, job->buffers[0], part, next);
        spread_over(&ahead, rows, strip.pieces * strip.length, panel_count);
        if (pointwise) {
          multiply_block(x + row * c->channels, c->channels, 1, rows, strip.length, w, columns, block, pitch, cell > 0, &ahead);
          continue;
        }
        Pixel p = output_pixel(c, row);
        for (int64_t top = 0; top < rows; top += TILE_ROWS) {
          const int64_t count = MIN(TILE_ROWS, rows - top);
          for (int64_t i = 0; i < count; i++, advance(c, &p))
            point_at(c, starts + i, x, p, runs + first, strip.pieces, zeros, edges + i * c->depth_block);
          for (int64_t piece = 0; count % 2 && piece < strip.pieces; piece++) starts[piece * TILE_ROWS + count] = zeros;
          multiply_strip(&strip, count, w, columns, block + top * pitch, pitch, first + cell > 0);
        }
      }
    }
    deliver(job, job->buffers[2], c->filters, block, pitch, row, rows, group * filters + column, columns);
  }
}

INLINE void accumulate(real *to, const real *from, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) AT(to + i) += AT(from + i);
  for (; i < count; i++) to[i] += from[i];
}

// buffers: dy, packed filters (group, panel of taps and channels, filter, width), dx.
// dy times the filters gives what each output pixel owes to each of its taps, with no work spent on strides
// or edges; that is then added up. A task is `row_block` whole images, or one of an image's `parts` bands.
enum { DEBT_ROWS = 4 * TILE_ROWS };
void conv_input(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t cells = c->filter_height * c->filter_width * channels, panel_cells = filters * c->panel_width;
  const int64_t band = blocks_in(c->height, c->parts), pitch = c->column_block;
  Run *runs = (Run *)((real *)scratch + DEBT_ROWS * pitch);
  real *owed = scratch, *sums = (real *)runs + odd_pitch(6 * c->filter_height * c->filter_width);
  Ahead ahead;
  list_runs(c, runs, channels);

  for (int64_t task = begin; task < end; task++) {
    const int64_t group = task % c->groups, top = task / c->groups % c->parts * band;
    const int64_t image = task / c->groups / c->parts * c->row_block;
    const int64_t images = MIN(c->row_block, c->images - image), lines = MIN(band, c->height - top);
    const int64_t reach = top + c->pad_top - (c->filter_height - 1) * c->dilation_y;
    const int64_t first_y = c->parts == 1 ? 0 : blocks_in(MAX(reach, 0), c->stride_y);
    const int64_t end_y = c->parts == 1 ? c->out_height : MIN(c->out_height, (top + lines - 1 + c->pad_top) / c->stride_y + 1);
    const int64_t first = (image * c->out_height + first_y) * c->out_width;
    const int64_t last = ((image + images - 1) * c->out_height + end_y) * c->out_width;
    clear(sums, images * lines * c->width * channels);

    for (int64_t column = 0; column < cells; column += pitch) {
      const int64_t columns = MIN(pitch, cells - column), first_tap = column / channels, skip = column % channels;
      const int64_t panel = group * blocks_in(cells, c->panel_width) + column / c->panel_width;
      const Panels w = {(const real *)job->buffers[1] + panel * panel_cells, c->panel_width, panel_cells};
      Pixel p = output_pixel(c, first);
      for (int64_t pixel = first; pixel < last; pixel += DEBT_ROWS) {
        const int64_t count = MIN(DEBT_ROWS, last - pixel);
        const real *dy = (const real *)job->buffers[0] + pixel * c->filters + group * filters;
        forget(&ahead);
        if (column == 0) expect(&ahead, dy + count * c->filters, c->filters, DEBT_ROWS, filters);
        multiply_block(dy, c->filters, 1, count, filters, w, columns, owed, pitch, false, &ahead);
        for (int64_t i = 0; i < count; i++, advance(c, &p)) {
          const int64_t y0 = p.y * c->stride_y - c->pad_top - top, x0 = p.x * c->stride_x - c->pad_left;
          real *corner = sums + (((p.image - image) * lines + y0) * c->width + x0) * channels;
          const bool interior = is_interior(c, y0, x0, lines);
          const Run *run = runs + first_tap;
          for (int64_t j = 0, channel = skip, length; j < columns; j += length, channel = 0, run++) {
            length = MIN(channels - channel, columns - j);
            if (interior || (inside(y0 + run->y, lines) && inside(x0 + run->x, c->width)))
              accumulate(corner + run->offset + channel, owed + i * pitch + j, length);
          }
        }
      }
    }
    deliver(job, job->buffers[2], c->channels, sums, channels, (image * c->height + top) * c->width,
            images * lines * c->width, group * channels, channels);
  }
}

// Copies what the filter sees at output pixel `p`: `count` channels of each tap.
INLINE void copy_patch(const Conv *c, real *patch, const real *x, const real *limit, Pixel p, const Run *runs,
                       int64_t run_count, int64_t count) {
  const int64_t y0 = p.y * c->stride_y - c->pad_top, x0 = p.x * c->stride_x - c->pad_left, cells = c->run * count;
  const real *corner = x + ((p.image * c->height + y0) * c->width + x0) * c->channels;
  if (is_interior(c, y0, x0, c->height) && corner + runs[run_count - 1].offset + cells + LANES <= limit) {
    // Whole vectors: what spills over is overwritten by the next run, or falls into the padding.
    for (int64_t i = 0; i < run_count; i++, patch += cells)
      for (int64_t j = 0; j < cells; j += LANES) AT(patch + j) = AT(corner + runs[i].offset + j);
    return;
  }
  for (int64_t i = 0; i < run_count; i++, patch += cells) {
    const int64_t at = x0 + runs[i].x;
    if (!inside(y0 + runs[i].y, c->height)) clear(patch, cells);
    else copy_padded(c, patch, corner + runs[i].offset - at * c->channels, at, c->run, count);
  }
}

// One task of `conv_weight`, over the pixels from `first` to `last`.
static void sum_patches(const Job *job, int64_t task, int64_t first, int64_t last, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t taps = c->filter_height * c->filter_width;
  const int64_t down = blocks_in(channels, c->row_block), across = blocks_in(filters, c->column_block);
  const int64_t pitch = odd_pitch(c->column_block), patch_pitch = odd_pitch(taps * c->row_block + LANES);
  const int64_t width = c->panel_width, panel_cells = c->depth_block * width;
  const bool is_packed = c->filters == width && c->groups == 1;  // dy is one panel as it lies
  const real *limit = (const real *)job->buffers[0] + c->images * c->height * c->width * c->channels;
  real *panels = scratch, *patches = panels + c->depth_block * c->column_block;
  real *block = patches + c->depth_block * patch_pitch;
  Run *runs = (Run *)(block + (taps * c->row_block + 1) * pitch);
  Ahead ahead;
  list_runs(c, runs, c->channels);

  const int64_t channel = task % down * c->row_block, column = task / down % across * c->column_block;
  const int64_t group = task / down / across % c->groups, part = task / down / across / c->groups;
  const int64_t count = MIN(c->row_block, channels - channel), columns = MIN(c->column_block, filters - column);
  const real *x = (const real *)job->buffers[0] + group * channels + channel;
  const real *dy = (const real *)job->buffers[1] + group * filters + column;
  Pixel p = output_pixel(c, first);
  for (int64_t pixel = first; pixel < last; pixel += c->depth_block) {
    const int64_t length = MIN(c->depth_block, last - pixel);
    for (int64_t k = 0; k < length; k++, advance(c, &p))
      copy_patch(c, patches + k * patch_pitch, x, limit, p, runs, taps / c->run, count);
    for (int64_t k = 0; k < length && !is_packed; k++)
      for (int64_t j = 0, panel = 0; j < columns; j += width, panel += panel_cells) {
        if (columns - j < width) clear(panels + panel + k * width, width);
        copy(panels + panel + k * width, dy + (pixel + k) * c->filters + j, MIN(width, columns - j));
      }
    // Of the next patches, only the lowest line is new.
    const int64_t lowest = MAX(0, p.y * c->stride_y - c->pad_top + (c->filter_height - 1) * c->dilation_y);
    const real *unseen = x + ((p.image * c->height + lowest) * c->width + p.x * c->stride_x) * c->channels;
    const int64_t pixels_ahead = length * c->stride_x * c->stride_y;
    forget(&ahead);
    expect(&ahead, dy + (pixel + length) * c->filters, c->filters, length, columns);
    if (count == c->channels) expect(&ahead, unseen, 0, 1, pixels_ahead * count);
    else expect(&ahead, unseen, c->channels, pixels_ahead, count);
    const Panels right = {is_packed ? dy + pixel * width : panels, width, panel_cells};
    multiply_block(patches, 1, patch_pitch, taps * count, length, right, columns, block, pitch, pixel > first, &ahead);
  }
  real *dw = (real *)job->buffers[2] + ((part * c->filters + group * filters + column) * channels + channel) * taps;
  for (int64_t j = 0; j < columns; j++)
    for (int64_t tap = 0; tap < taps; tap++)
      for (int64_t i = 0; i < count; i++) dw[(j * channels + i) * taps + tap] = block[(tap * count + i) * pitch + j];
}

// buffers: x, dy, dw (part, filter, channel, tap). A task sums one part of the pixels, `depth_block` at a
// time, for all taps of `row_block` channels and for `column_block` filters.
void conv_weight(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv *c = (const Conv *)job->sizes;
  const int64_t pixels = c->images * c->out_height * c->out_width;
  const int64_t blocks = blocks_in(c->channels / c->groups, c->row_block) * blocks_in(c->filters / c->groups, c->column_block);
  for (int64_t task = begin; task < end; task++) {
    const int64_t part = task / blocks / c->groups;
    sum_patches(job, task, pixels * part / c->parts, pixels * (part + 1) / c->parts, scratch);
  }
}
