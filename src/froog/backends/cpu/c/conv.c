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

// buffers: x, packed filters (group, panel, tap and channel, width), y.
// A task is a block of pixels (rows) and filters (columns) of one group.
void conv(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t pixels = c->images * c->out_height * c->out_width, pitch = c->column_block;
  const int64_t panel_cells = c->filter_height * c->filter_width * channels * c->panel_width;
  const int64_t down = blocks_in(pixels, c->row_block), across = blocks_in(filters, c->column_block);
  const int64_t runs = c->filter_height * c->filter_width / c->run, run_cells = c->run * channels;
  const int64_t runs_at_once = MAX(1, c->depth_block / run_cells);
  real *block = scratch, *zeros = block + c->row_block * pitch, *edges = zeros + c->depth_block;
  const real **starts = (const real **)(edges + TILE_ROWS * c->depth_block);
  clear(zeros, c->depth_block);

  for (int64_t task = begin; task < end; task++) {
    const int64_t row = task % down * c->row_block, column = task / down % across * c->column_block;
    const int64_t group = task / down / across;
    const int64_t rows = MIN(c->row_block, pixels - row), columns = MIN(c->column_block, filters - column);
    const real *panels = (const real *)job->buffers[1] +
                         (group * blocks_in(filters, c->panel_width) + column / c->panel_width) * panel_cells;
    for (int64_t first = 0; first < runs; first += runs_at_once) {
      for (int64_t cell = 0; cell < run_cells; cell += c->depth_block) {
        const Strip strip = {starts, MIN(runs_at_once, runs - first), MIN(c->depth_block, run_cells - cell), 1};
        const real *x = (const real *)job->buffers[0] + group * channels + cell;
        const int64_t first_y = first * c->run / c->filter_width, first_x = first * c->run % c->filter_width;
        Pixel p = output_pixel(c, row);
        for (int64_t top = 0; top < rows; top += TILE_ROWS) {
          const int64_t count = MIN(TILE_ROWS, rows - top);
          for (int64_t i = 0; i < count + count % 2; i++) {
            const int64_t y0 = p.y * c->stride_y - c->pad_top, x0 = p.x * c->stride_x - c->pad_left;
            for (int64_t piece = 0, r = first_y, s = first_x; piece < strip.pieces; piece++) {
              const int64_t y = y0 + r * c->dilation_y, at = x0 + s * c->dilation_x;
              const real *start = zeros;
              if (i < count && inside(y, c->height) && at + c->run > 0 && at < c->width) {
                const real *line = x + (p.image * c->height + y) * c->width * c->channels;
                if (at >= 0 && at + c->run <= c->width) {
                  start = line + at * c->channels;
                } else {
                  real *edge = edges + i * c->depth_block + piece * run_cells;
                  copy_padded(c, edge, line, at, c->run, channels);
                  start = edge;
                }
              }
              starts[piece * TILE_ROWS + i] = start;
              if ((s += c->run) == c->filter_width) s = 0, r++;
            }
            advance(c, &p);
          }
          multiply_strip(&strip, count, panels + (first * run_cells + cell) * c->panel_width, c->panel_width,
                         panel_cells, columns, block + top * pitch, pitch, first + cell > 0);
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
void conv_input(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t cells = c->filter_height * c->filter_width * channels, panel_cells = filters * c->panel_width;
  const int64_t band = blocks_in(c->height, c->parts), pitch = c->column_block;
  real *owed = scratch, *sums = owed + TILE_ROWS * pitch;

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
      const int64_t first_r = first_tap / c->filter_width, first_s = first_tap % c->filter_width;
      const real *panels = (const real *)job->buffers[1] +
                           (group * blocks_in(cells, c->panel_width) + column / c->panel_width) * panel_cells;
      Pixel p = output_pixel(c, first);
      for (int64_t pixel = first; pixel < last; pixel += TILE_ROWS) {
        const int64_t count = MIN(TILE_ROWS, last - pixel);
        multiply_block((const real *)job->buffers[0] + pixel * c->filters + group * filters, c->filters, 1, count,
                       filters, panels, c->panel_width, panel_cells, columns, owed, pitch, false);
        for (int64_t i = 0; i < count; i++, advance(c, &p)) {
          const int64_t y0 = p.y * c->stride_y - c->pad_top - top, x0 = p.x * c->stride_x - c->pad_left;
          real *plane = sums + (p.image - image) * lines * c->width * channels;
          for (int64_t j = 0, r = first_r, s = first_s, channel = skip; j < columns; channel = 0) {
            const int64_t y = y0 + r * c->dilation_y, x = x0 + s * c->dilation_x;
            const int64_t length = MIN(channels - channel, columns - j);
            if (inside(y, lines) && inside(x, c->width))
              accumulate(plane + (y * c->width + x) * channels + channel, owed + i * pitch + j, length);
            j += length;
            if (++s == c->filter_width) s = 0, r++;
          }
        }
      }
    }
    deliver(job, job->buffers[2], c->channels, sums, channels, (image * c->height + top) * c->width,
            images * lines * c->width, group * channels, channels);
  }
}

// buffers: x, dy, dw (part, filter, channel, tap). A task sums one part of the pixels, `depth_block` at a
// time, for all taps of `row_block` channels and for `column_block` filters.
void conv_weight(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels / c->groups, filters = c->filters / c->groups;
  const int64_t taps = c->filter_height * c->filter_width, pixels = c->images * c->out_height * c->out_width;
  const int64_t down = blocks_in(channels, c->row_block), across = blocks_in(filters, c->column_block);
  const int64_t pitch = odd_pitch(c->column_block), patch_pitch = odd_pitch(taps * c->row_block);
  const int64_t panel_cells = c->depth_block * c->panel_width;
  real *panels = scratch, *patches = panels + c->depth_block * c->column_block;
  real *block = patches + c->depth_block * patch_pitch;

  for (int64_t task = begin; task < end; task++) {
    const int64_t channel = task % down * c->row_block, column = task / down % across * c->column_block;
    const int64_t group = task / down / across % c->groups, part = task / down / across / c->groups;
    const int64_t count = MIN(c->row_block, channels - channel), columns = MIN(c->column_block, filters - column);
    const int64_t first = pixels * part / c->parts, last = pixels * (part + 1) / c->parts;
    const real *x = (const real *)job->buffers[0] + group * channels + channel;
    const real *dy = (const real *)job->buffers[1] + group * filters + column;
    Pixel p = output_pixel(c, first);
    for (int64_t pixel = first; pixel < last; pixel += c->depth_block) {
      const int64_t length = MIN(c->depth_block, last - pixel);
      for (int64_t k = 0; k < length; k++, advance(c, &p)) {
        for (int64_t j = 0, panel = 0; j < columns; j += c->panel_width, panel += panel_cells) {
          real *to = panels + panel + k * c->panel_width;
          if (columns - j < c->panel_width) clear(to, c->panel_width);
          copy(to, dy + (pixel + k) * c->filters + j, MIN(c->panel_width, columns - j));
        }
        real *patch = patches + k * patch_pitch;
        for (int64_t r = 0; r < c->filter_height; r++) {
          const int64_t y = p.y * c->stride_y - c->pad_top + r * c->dilation_y;
          const real *line = x + (p.image * c->height + (inside(y, c->height) ? y : 0)) * c->width * c->channels;
          for (int64_t s = 0; s < c->filter_width; s += c->run, patch += c->run * count) {
            const int64_t at = p.x * c->stride_x - c->pad_left + s * c->dilation_x;
            if (!inside(y, c->height)) clear(patch, c->run * count);
            else if (at >= 0 && at + c->run <= c->width) copy(patch, line + at * c->channels, c->run * count);
            else copy_padded(c, patch, line, at, c->run, count);
          }
        }
      }
      multiply_block(patches, 1, patch_pitch, taps * count, length, panels, c->panel_width, panel_cells, columns,
                     block, pitch, pixel > first);
    }
    real *dw = (real *)job->buffers[2] + ((part * c->filters + group * filters + column) * channels + channel) * taps;
    for (int64_t j = 0; j < columns; j++)
      for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t i = 0; i < count; i++) dw[(j * channels + i) * taps + tap] = block[(tap * count + i) * pitch + j];
  }
}
