// Depthwise convolution: one filter for each channel, stored as (tap, channel). Vectors run over channels.

// For the input's gradient: out = the sum of `count` products of a pixel and a tap, both given as offsets.
INLINE void weighted_sum(real *out, const real *x, const real *w, const int64_t *pairs, int64_t count, int64_t channels) {
  int64_t channel = 0;
  for (; channel + 4 * LANES <= channels; channel += 4 * LANES) {
    vector sum0 = {0}, sum1 = {0}, sum2 = {0}, sum3 = {0};
    for (int64_t i = 0; i < count; i++) {
      const real *a = x + pairs[2 * i] + channel, *b = w + pairs[2 * i + 1] + channel;
      sum0 += AT(a) * AT(b), sum1 += AT(a + LANES) * AT(b + LANES);
      sum2 += AT(a + 2 * LANES) * AT(b + 2 * LANES), sum3 += AT(a + 3 * LANES) * AT(b + 3 * LANES);
    }
    AT(out + channel) = sum0, AT(out + channel + LANES) = sum1;
    AT(out + channel + 2 * LANES) = sum2, AT(out + channel + 3 * LANES) = sum3;
  }
  for (; channel < channels && channels >= LANES; channel += LANES) {
    const int64_t at = MIN(channel, channels - LANES);  // the last vector may overlap the one before
    vector sum = {0};
    for (int64_t i = 0; i < count; i++) sum += AT(x + pairs[2 * i] + at) * AT(w + pairs[2 * i + 1] + at);
    AT(out + at) = sum;
  }
  for (; channel < channels; channel++) {
    real sum = 0;
    for (int64_t i = 0; i < count; i++) sum += x[pairs[2 * i] + channel] * w[pairs[2 * i + 1] + channel];
    out[channel] = sum;
  }
}

// PIXELS neighbouring outputs are computed together. They share each tap and, where the filter's rows are
// taken as runs, each pixel. A run is listed as the offset of its first tap, then that of each pixel it covers.
enum { PIXELS = 8 };
INLINE int64_t run_reach(int64_t taps, int64_t stride) { return taps == 1 ? PIXELS : (PIXELS - 1) * stride + taps; }

// What is read instead of the input, as offsets. With fewer channels than lanes, a vector reaches into the
// next pixels, so those from `last` on come from a padded copy.
typedef struct {
  int64_t zeros, last, copy_of_last;
} Detours;

// Lists the runs of the outputs from (y, x) on.
INLINE const int64_t *list_pixels(const Conv *c, int64_t *list, int64_t y, int64_t x, Detours to) {
  const int64_t reach = run_reach(c->run, c->stride_x), step = c->run == 1 ? c->stride_x : 1;
  for (int64_t r = 0, row = y * c->stride_y - c->pad_top; r < c->filter_height; r++, row += c->dilation_y)
    for (int64_t s = 0; s < c->filter_width && inside(row, c->height); s += c->run) {
      *list++ = (r * c->filter_width + s) * c->channels;
      for (int64_t i = 0, at = x * c->stride_x - c->pad_left + s * c->dilation_x; i < reach; i++, at += step) {
        const int64_t offset = (row * c->width + at) * c->channels;
        *list++ = !inside(at, c->width) ? to.zeros : offset < to.last ? offset : offset - to.last + to.copy_of_last;
      }
    }
  return list;
}

#define EACH_PIXEL(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
#define START_PIXEL(i) vector sum##i = {0};
#define ADD_PIXEL(i) if (inside(j - i * stride, taps)) sum##i += pixel * weights[j - i * stride];
#define STORE_PIXEL(i) AT(out + i * channels + at) = sum##i;

INLINE void slide(const int taps, const int stride, real *out, const real *x, const real *w, const int64_t *list,
                  const int64_t *end, int64_t channels, const real *below, int64_t line_cells) {
  const int reach = run_reach(taps, stride);
  for (int64_t channel = 0; channel < channels; channel += LANES) {
    const int64_t at = MAX(0, MIN(channel, channels - LANES));  // the last vector may overlap the one before
    for (int i = 0; below && i < stride; i++)
      UNROLLED for (int j = 0; j < PIXELS * stride; j++) __builtin_prefetch(below + i * line_cells + j * channels + at, 0, 2);
    EACH_PIXEL(START_PIXEL)
    for (const int64_t *run = list; run < end; run += 1 + reach) {
      vector weights[7];
#pragma GCC unroll 7
      for (int s = 0; s < taps; s++) weights[s] = AT(w + run[0] + s * channels + at);
#pragma GCC unroll 32
      for (int j = 0; j < reach; j++) {
        const vector pixel = AT(x + at + run[1 + j]);
        EACH_PIXEL(ADD_PIXEL)
      }
    }
    EACH_PIXEL(STORE_PIXEL)
  }
}

// `below` are the pixels that the next line of the result will be the first to read, if they are worth fetching.
static void weighted_sums(const Conv *c, real *out, const real *x, const real *w, const int64_t *list, const int64_t *end,
                          const real *below) {
#define SLIDE(taps, stride) \
  if (c->run == taps && c->stride_x == stride) return slide(taps, stride, out, x, w, list, end, c->channels, below, c->width * c->channels);
  SLIDE(3, 1) SLIDE(3, 2) SLIDE(5, 1) SLIDE(5, 2) SLIDE(7, 1)
  slide(1, 1, out, x, w, list, end, c->channels, 0, 0);
}

// Copies `count` cells, and a vector of zeros after them. Returns the end.
INLINE real *padded_copy(real *to, const real *from, int64_t count) {
  copy(to, from, count);
  clear(to + count, LANES);
  return to + count + LANES;
}

INLINE int64_t cells_between(const real *from, const real *to) {
  return ((intptr_t)to - (intptr_t)from) / (intptr_t)sizeof(real);
}

// buffers: x, w, y. A task is one line of the result, delivered about `row_block` pixels at a time.
void depthwise(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels, span = (c->filter_width - 1) * c->dilation_x + (PIXELS - 1) * c->stride_x;
  const int64_t taps = c->filter_height * c->filter_width, image_cells = c->height * c->width * channels;
  const bool is_large = c->images * image_cells > 1 << 17;
  const int64_t copied = channels < LANES ? MIN(LANES, c->images * image_cells) : 0;
  const real *input = job->buffers[0], *last = input + c->images * image_cells - copied, *w = job->buffers[1];
  real *block = scratch, *zeros = block + odd_pitch((c->row_block + PIXELS) * channels + LANES);
  int64_t *list = (int64_t *)(zeros + odd_pitch(channels + LANES));
  const int64_t *list_end = list;
  real *copy_of_last = (real *)(list + taps * (1 + PIXELS)), *copy_of_w = padded_copy(copy_of_last, last, copied);
  if (copied) padded_copy(copy_of_w, w, taps * channels), w = copy_of_w;
  clear(zeros, channels + LANES);

  for (int64_t line = begin; line < end; line++) {
    const real *x = input + line / c->out_height * image_cells;
    const Detours to = {cells_between(x, zeros), cells_between(x, last), cells_between(x, copy_of_last)};
    const int64_t y = line % c->out_height;
    const int64_t lowest = MIN(c->height - 1, y * c->stride_y - c->pad_top + (c->filter_height - 1) * c->dilation_y);
    bool was_interior = false;  // between the edges, one list serves all pixels
    for (int64_t at = 0, first = 0, listed_at = 0; at < c->out_width;) {
      const int64_t left = at * c->stride_x - c->pad_left, right = left + span;
      const bool interior = left >= 0 && right < c->width && (lowest * c->width + right) * channels < to.last;
      if (!interior || !was_interior) list_end = list_pixels(c, list, y, listed_at = at, to);
      was_interior = interior;
      const real *below = is_large ? x + ((lowest + 1) * c->width + at * c->stride_x) * channels : 0;
      weighted_sums(c, block + (at - first) * channels, x + (at - listed_at) * c->stride_x * channels, w, list, list_end, below);
      at = MIN(at + PIXELS, c->out_width);
      if (at - first < c->row_block && at < c->out_width) continue;
      deliver(job, job->buffers[2], channels, block, channels, line * c->out_width + first, at - first, 0, channels);
      first = at;
    }
  }
}

// buffers: dy, w, dx. A task is one line of dx, whose pixels collect from the outputs that read them.
void depthwise_input(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels;
  real *block = scratch;
  int64_t *pairs = (int64_t *)(block + odd_pitch(channels));
  int64_t *lines = pairs + 2 * c->filter_height * c->filter_width;
  for (int64_t line = begin; line < end; line++) {
    const real *dy = (const real *)job->buffers[0] + line / c->height * c->out_height * c->out_width * channels;
    for (int64_t r = 0; r < c->filter_height; r++) {
      const int64_t y = line % c->height + c->pad_top - r * c->dilation_y;
      lines[r] = y % c->stride_y == 0 && inside(y / c->stride_y, c->out_height) ? y / c->stride_y : -1;
    }
    for (int64_t at = 0; at < c->width; at++) {
      int64_t count = 0;
      for (int64_t s = 0; s < c->filter_width; s++) {
        const int64_t reach = at + c->pad_left - s * c->dilation_x, x = c->stride_x == 1 ? reach : reach / c->stride_x;
        if (x * c->stride_x != reach || !inside(x, c->out_width)) continue;
        for (int64_t r = 0; r < c->filter_height; r++)
          if (lines[r] >= 0) {
            pairs[2 * count] = (lines[r] * c->out_width + x) * channels;
            pairs[2 * count++ + 1] = (r * c->filter_width + s) * channels;
          }
      }
      weighted_sum(block, dy, job->buffers[1], pairs, count, channels);
      deliver(job, job->buffers[2], channels, block, channels, line * c->width + at, 1, 0, channels);
    }
  }
}

// Adds up one tap's products along a line, for `vectors` vectors of channels. Pixels of x lie `step` apart.
INLINE void add_products(const int vectors, real *sum, const real *x, int64_t step, const real *dy, int64_t channels,
                         int64_t count) {
  vector sums[4] = {0};
  for (int64_t i = 0; i < count; i++, x += step, dy += channels)
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] += AT(x + v * LANES) * AT(dy + v * LANES);
  UNROLLED for (int v = 0; v < vectors; v++) AT(sum + v * LANES) += sums[v];
}

// buffers: x, dy, dw (part, tap, channel). A task sums one part of the lines.
void depthwise_weight(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Conv geometry = *(const Conv *)job->sizes, *c = &geometry;
  const int64_t channels = c->channels, taps = c->filter_height * c->filter_width, step = c->stride_x * channels;
  const int64_t lines = c->images * c->out_height;
  for (int64_t part = begin; part < end; part++) {
    real *dw = (real *)job->buffers[2] + part * taps * channels;
    clear(dw, taps * channels);
    for (int64_t line = lines * part / c->parts; line < lines * (part + 1) / c->parts; line++)
      for (int64_t s = 0; s < c->filter_width; s++) {
        // The outputs from `first` on, `count` of them, find this column of the filter inside the input.
        const int64_t shift = s * c->dilation_x - c->pad_left, first = blocks_in(MAX(0, -shift), c->stride_x);
        const int64_t count = MIN(c->out_width, blocks_in(MAX(0, c->width - shift), c->stride_x)) - first;
        for (int64_t r = 0; r < c->filter_height && count > 0; r++) {
          const int64_t row = line % c->out_height * c->stride_y - c->pad_top + r * c->dilation_y;
          if (!inside(row, c->height)) continue;
          const int64_t pixel = (line / c->out_height * c->height + row) * c->width + first * c->stride_x + shift;
          const real *x = (const real *)job->buffers[0] + pixel * channels;
          const real *dy = (const real *)job->buffers[1] + (line * c->out_width + first) * channels;
          real *sum = dw + (r * c->filter_width + s) * channels;
          int64_t at = 0;
          for (; at + 4 * LANES <= channels; at += 4 * LANES) add_products(4, sum + at, x + at, step, dy + at, channels, count);
          for (; at + 2 * LANES <= channels; at += 2 * LANES) add_products(2, sum + at, x + at, step, dy + at, channels, count);
          for (; at + LANES <= channels; at += LANES) add_products(1, sum + at, x + at, step, dy + at, channels, count);
          for (int64_t i = 0; i < count && at < channels; i++)
            for (int64_t rest = at; rest < channels; rest++) sum[rest] += x[i * step + rest] * dy[i * channels + rest];
        }
      }
  }
}
