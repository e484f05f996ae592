// Attention and its gradient, a block of queries by a block of keys at a time, so that no whole matrix of scores
// exists (Dao et al., 2022). Scores are held transposed, with a query in each lane: then the softmax needs no
// work across lanes, and keys and values need no packing.

enum { QUERY_BLOCK = 64, KEY_BLOCK = 96 };  // attention.py knows these too

// A block of queries, and the block of keys that it has come to.
typedef struct {
  Group g;
  int64_t row, rows, lanes;  // `lanes` is `rows` in whole vectors
  Span all, keys;
  enum { PLAIN, BY_KEY, BY_CELL } bias_kind;
  real *lines, *k, *v, *scores, *bias;  // `lines` is for rows on their way in or out
  uint32_t seeds[QUERY_BLOCK];
  Ahead ahead;
} Walk;

#define EACH_KEY(w) for (int64_t key = 0; key < (w)->keys.end - (w)->keys.first; key++)
#define EACH_LANE(w) for (int64_t lane = 0; lane < (w)->lanes; lane += LANES)

// Both sides have room for whole squares.
static void transpose(real *to, int64_t to_pitch, const real *from, int64_t pitch, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += LANES)
    for (int64_t column = 0; column < columns; column += LANES) {
      vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = AT(from + (row + i) * pitch + column);
      transpose_square(square);
      UNROLLED for (int i = 0; i < LANES; i++) AT(to + (column + i) * to_pitch + row) = square[i];
    }
}

// c (+)= a b, where `b` and `c` are row-major with the same pitch.
static void multiply(Walk *w, const real *a, int64_t row_step, int64_t step, int64_t rows, int64_t length, const real *b,
                     int64_t columns, int64_t pitch, real *c, bool add) {
  const int64_t panels = blocks_in(columns, TILE_VECTORS * LANES), width = whole_vectors(blocks_in(columns, panels));
  multiply_block(a, row_step, step, rows, length, (Panels){b, width, width, pitch - width}, columns, c, pitch, add, &w->ahead);
}

static void lay_out(Walk *w, const Attention *a, real **scratch) {
  const int64_t depth = whole_vectors(a->depth), width = whole_vectors(a->width);
  w->lines = take(scratch, QUERY_BLOCK * MAX(KEY_BLOCK, MAX(depth, width)));
  w->k = take(scratch, KEY_BLOCK * depth), w->v = take(scratch, KEY_BLOCK * width);
  w->scores = take(scratch, KEY_BLOCK * QUERY_BLOCK), w->bias = take(scratch, KEY_BLOCK * QUERY_BLOCK);
}

INLINE int64_t query_blocks(const Attention *a) { return blocks_in(a->queries * a->group, QUERY_BLOCK); }

// The vectors of rows are shared out evenly, so that no block is left with a few.
static Span rows_of(const Attention *a, int64_t block) {
  const int64_t rows = a->queries * a->group, vectors = blocks_in(rows, LANES), blocks = query_blocks(a);
  return (Span){block * vectors / blocks * LANES, MIN(rows, (block + 1) * vectors / blocks * LANES)};
}

// A head's rows are short and lie far apart, so the processor would not think of fetching them.
static void expect_queries(Walk *w, const Group *g, int tensor, int64_t length, int64_t block) {
  const Span rows = rows_of(g->a, block);
  const int64_t step = g->a->steps[tensor].row, group = g->a->group;
  for (int64_t row = rows.first; row < MIN(rows.end, rows.first + group); row++)
    expect(&w->ahead, query_row(g, tensor, row), step, blocks_in(rows.end - row, group), length);
}

// Each block of queries fetches a share of the keys, if those are few enough to stay in the cache.
static void expect_keys(Walk *w, const Group *g, int tensor, Stored stored, int64_t length, int64_t block) {
  const int64_t keys = g->a->keys, blocks = query_blocks(g->a), first = block * keys / blocks, size = stored ? 2 : sizeof(real);
  if (keys * length * size <= 65536)
    expect_bytes(&w->ahead, cell_at(g->buffers[tensor], key_start(g, tensor, first), stored), g->a->steps[tensor].row * size,
                 (block + 1) * keys / blocks - first, length * size);
}

static void start_queries(Walk *w, int64_t block) {
  const Span rows = rows_of(w->g.a, block);
  w->row = rows.first, w->rows = rows.end - rows.first, w->lanes = whole_vectors(w->rows);
  w->all = keys_for(&w->g, w->row, w->rows);
  w->keys.end = w->all.first;
  forget(&w->ahead);
  for (int64_t i = 0; w->g.a->drops && i < w->lanes; i++) w->seeds[i] = seed_of(&w->g, w->row + i);
}

// The block's rows of a tensor, times `scale`: as they are into `lines`, and transposed into `turned`.
static void read_queries(const Walk *w, int tensor, int64_t length, real scale, real *lines, real *turned) {
  const int64_t pitch = whole_vectors(length), step = w->g.a->steps[tensor].column;
  for (int64_t i = 0; i < w->rows; i++) read_line(AS_REAL, lines + i * pitch, query_row(&w->g, tensor, w->row + i), step, length);
  for (int64_t i = 0; scale != 1 && i < w->rows * pitch; i += LANES) AT(lines + i) *= scale;
  clear(lines + w->rows * pitch, (w->lanes - w->rows) * pitch);
  if (turned) transpose(turned, QUERY_BLOCK, lines, pitch, w->lanes, length);
}

static void write_queries(const Walk *w, int tensor, int64_t length, real *turned, const real *factors) {
  const int64_t pitch = whole_vectors(length);
  for (int64_t i = 0; i < length; i++) EACH_LANE(w) AT(turned + i * QUERY_BLOCK + lane) *= AT(factors + lane);
  transpose(w->lines, pitch, turned, QUERY_BLOCK, length, w->lanes);
  for (int64_t i = 0; i < w->rows; i++) copy(query_row(&w->g, tensor, w->row + i), w->lines + i * pitch, length);
}

// Side by side, since lines that lie far apart would crowd into a few sets of the cache.
INLINE void read_keys(const Stored stored, const Walk *w, int tensor, int64_t length, real *to) {
  const Steps steps = w->g.a->steps[tensor];
  const void *from = cell_at(w->g.buffers[tensor], key_start(&w->g, tensor, w->keys.first), stored);
  EACH_KEY(w) read_line(stored, to + key * whole_vectors(length), cell_at(from, key * steps.row, stored), steps.column, length);
}

// Reads the mask for the block. False if that hides all of it.
static bool read_bias(Walk *w) {
  const bool by_key = masks_whole_keys(w->g.a);
  int found = by_key ? read_mask(&w->g, w->row, w->keys, w->bias) : 0;
  for (int64_t i = 0; !by_key && i < w->rows; i++) found |= read_mask(&w->g, w->row + i, w->keys, w->lines + i * KEY_BLOCK);
  w->bias_kind = !(found & SOME_CHANGED) ? PLAIN : by_key ? BY_KEY : BY_CELL;
  if (w->bias_kind == BY_CELL && found & SOME_SEEN) {
    clear(w->lines + w->rows * KEY_BLOCK, (w->lanes - w->rows) * KEY_BLOCK);
    transpose(w->bias, QUERY_BLOCK, w->lines, KEY_BLOCK, w->lanes, w->keys.end - w->keys.first);
  }
  return found & SOME_SEEN;
}

// Hides the keys that lie before a query's window or after the query.
static void hide_out_of_reach(Walk *w) {
  if (reach(&w->g, w->row + w->rows - 1).first <= w->keys.first && reach(&w->g, w->row).end >= w->keys.end) return;
  real firsts[QUERY_BLOCK], ends[QUERY_BLOCK];
  for (int64_t i = 0; i < w->lanes; i++) {
    const Span seen = reach(&w->g, w->row + i);
    firsts[i] = seen.first - w->keys.first, ends[i] = seen.end - w->keys.first;
  }
  EACH_KEY(w) EACH_LANE(w) {
    real *scores = w->scores + key * QUERY_BLOCK + lane;
    AT(scores) = choose((AT(firsts + lane) <= (real)key) & (AT(ends + lane) > (real)key), AT(scores), splat(HIDDEN));
  }
}

// Goes on to the next block of keys that is not wholly hidden, if there is one, and computes its scores.
static bool next_scores(Walk *w, const real *turned_q) {
  const Attention *a = w->g.a;
  w->bias_kind = PLAIN;
  do {
    const int64_t first = w->keys.end, left = w->all.end - first;
    if (left <= 0) return false;
    const int64_t even = blocks_in(blocks_in(left, blocks_in(left, KEY_BLOCK)), TILE_ROWS) * TILE_ROWS;
    w->keys = (Span){first, first + MIN(even, left)};
  } while (a->mask && !read_bias(w));
  FOR_STORED(a->stored, read_keys, w, K, a->depth, w->k);
  FOR_STORED(a->stored, read_keys, w, V, a->width, w->v);
  multiply(w, w->k, whole_vectors(a->depth), 1, w->keys.end - w->keys.first, a->depth, turned_q, w->lanes, QUERY_BLOCK, w->scores, false);
  if (w->bias_kind != PLAIN)
    EACH_KEY(w) EACH_LANE(w) {
      const int64_t at = key * QUERY_BLOCK + lane;
      AT(w->scores + at) = biased(AT(w->scores + at), w->bias_kind == BY_KEY ? splat(w->bias[key]) : AT(w->bias + at));
    }
  hide_out_of_reach(w);
  return true;
}

// Turns scores into exp(score - peak), and scales what was summed under the old peak to suit the new one.
static void exponentiate(Walk *w, real *peaks, real *totals, real *mixed, bool is_first) {
  const int64_t count = w->keys.end - w->keys.first;
  EACH_LANE(w) {
    real *scores = w->scores + lane;
    vector peak = AT(peaks + lane), other = peak, total = {0};
    for (int64_t key = 0; key < count; key += 2) {  // two at a time, so that one need not wait for the other
      peak = larger(AT(scores + key * QUERY_BLOCK), peak);
      other = larger(AT(scores + MIN(key + 1, count - 1) * QUERY_BLOCK), other);
    }
    peak = larger(peak, other);
    const vector shift = usable(peak), decay = exp_of_negative(AT(peaks + lane) - shift);
    for (int64_t at = 0; at < count * QUERY_BLOCK; at += QUERY_BLOCK)
      total += AT(scores + at) = exp_of_negative(AT(scores + at) - shift);
    AT(peaks + lane) = peak, AT(totals + lane) = AT(totals + lane) * decay + total;
    for (int64_t i = 0; !is_first && i < w->g.a->width; i++) AT(mixed + i * QUERY_BLOCK + lane) *= decay;
  }
}

static void drop(Walk *w) {
  const int32_t share = w->g.a->kept_share;
  const real growth = w->g.a->growth;
  EACH_KEY(w) EACH_LANE(w)
    AT(w->scores + key * QUERY_BLOCK + lane) *= kept_factors(w->seeds + lane, w->keys.first + key, share, growth);
}

// A task is one block of a group's queries.
void attention(const Job *job, int64_t begin, int64_t end, void *memory) {
  const Attention *a = (const Attention *)job->sizes;
  const int64_t blocks = query_blocks(a), width = whole_vectors(a->width);
  real *scratch = memory, peaks[QUERY_BLOCK], totals[QUERY_BLOCK], factors[QUERY_BLOCK];
  Walk walk, *w = &walk;
  lay_out(w, a, &scratch);
  real *q = take(&scratch, whole_vectors(a->depth) * QUERY_BLOCK), *mixed = take(&scratch, width * QUERY_BLOCK);
  for (int64_t task = begin; task < end; task++) {
    w->g = group_of(job, task / blocks);
    const int64_t block = blocks - 1 - task % blocks;  // late queries see the most, and long tasks should come first
    const Group next = group_of(job, (task / blocks + 1) % (a->batches * a->key_heads));
    start_queries(w, block);
    expect_queries(w, &w->g, MIXED, a->width, block);
    expect_queries(w, block ? &w->g : &next, Q, a->depth, (block + blocks - 1) % blocks);
    expect_keys(w, &next, K, a->stored, a->depth, block), expect_keys(w, &next, V, a->stored, a->width, block);
    spread_over(&w->ahead, w->all.end - w->all.first, a->depth + a->width, 1);
    read_queries(w, Q, a->depth, a->scale, w->lines, q);
    EACH_LANE(w) AT(peaks + lane) = splat(HIDDEN), AT(totals + lane) = (vector){0};
    bool is_first = true;
    for (; next_scores(w, q); is_first = false) {
      exponentiate(w, peaks, totals, mixed, is_first);
      if (a->drops) drop(w);
      multiply(w, w->v, 1, width, a->width, w->keys.end - w->keys.first, w->scores, w->lanes, QUERY_BLOCK, mixed, !is_first);
    }
    if (is_first) clear(mixed, width * QUERY_BLOCK);
    for (int64_t i = 0; i < w->lanes; i++) factors[i] = i < w->rows ? finish_row(&w->g, w->row + i, peaks[i], totals[i]) : 0;
    write_queries(w, MIXED, a->width, mixed, factors);
  }
}

typedef struct {
  real peaks[QUERY_BLOCK], log_totals[QUERY_BLOCK], means[QUERY_BLOCK];
} Statistics;

// A row's mean is that of its weights' gradients, which is its result's gradient times its result.
static void read_statistics(Walk *w, const real *g, Statistics *s) {
  const int64_t pitch = whole_vectors(w->g.a->width);
  read_queries(w, MIXED, w->g.a->width, 1, w->lines, 0);
  for (int64_t i = 0; i < w->lanes; i++) {
    vector sum = {0};
    for (int64_t at = i * pitch; at < (i + 1) * pitch; at += LANES) sum += AT(g + at) * AT(w->lines + at);
    s->means[i] = total(sum);
    s->peaks[i] = i < w->rows ? *query_row(&w->g, PEAK, w->row + i) : 0;
    s->log_totals[i] = i < w->rows ? *query_row(&w->g, LOG_TOTAL, w->row + i) : 0;
  }
}

// Turns scores into weights, and the weights' gradients in `pulled` into those of the scores.
static void pull_softmax(Walk *w, const Statistics *s, real *pulled) {
  const bool drops = w->g.a->drops;
  const int32_t share = w->g.a->kept_share;
  const real growth = w->g.a->growth;
  const Span keys = w->keys;
  real *const scores = w->scores;
  EACH_LANE(w) {
    const vector peak = AT(s->peaks + lane), log_total = AT(s->log_totals + lane), mean = AT(s->means + lane);
    for (int64_t key = keys.first, at = lane; key < keys.end; key++, at += QUERY_BLOCK) {
      const vector below = AT(scores + at) - peak - log_total;
      const vector weight = exp_of_negative(choose(below > 0, (vector){0}, below));
      vector kept = weight, to_weight = AT(pulled + at);
      if (drops) {
        const vector factors = kept_factors(w->seeds + lane, key, share, growth);
        kept *= factors, to_weight *= factors;
      }
      AT(scores + at) = kept, AT(pulled + at) = weight * (to_weight - mean);
    }
  }
}

// Part number `part` of a gradient lies that many whole batches further on.
static void write_keys(const Group *g, int tensor, int64_t part, int64_t length, const real *sums) {
  real *to = (real *)g->buffers[tensor] + part * g->a->batches * g->a->steps[tensor].batch;
  for (int64_t key = 0; key < g->a->keys; key++) copy(to + key_start(g, tensor, key), sums + key * whole_vectors(length), length);
}

static void expect_backward(Walk *w, const Group *next, int64_t block) {
  const Attention *a = w->g.a;
  const bool is_last = block + a->parts >= query_blocks(a);
  const Group *g = is_last ? next : &w->g;
  const int64_t following = is_last ? 0 : block + a->parts;
  expect_queries(w, &w->g, TO_Q, a->depth, block);
  expect_queries(w, g, Q, a->depth, following);
  expect_queries(w, g, G, a->width, following), expect_queries(w, g, MIXED, a->width, following);
  if (a->parts == 1) {
    expect_keys(w, next, K, a->stored, a->depth, block), expect_keys(w, next, V, a->stored, a->width, block);
    expect_keys(w, &w->g, TO_K, AS_REAL, a->depth, block), expect_keys(w, &w->g, TO_V, AS_REAL, a->width, block);
  }
  spread_over(&w->ahead, w->all.end - w->all.first, 3 * a->depth + 2 * a->width, 1);
}

// A task is one of the `parts` of a group's queries, and sums the gradients of all keys and values over them.
void attention_backward(const Job *job, int64_t begin, int64_t end, void *memory) {
  const Attention *a = (const Attention *)job->sizes;
  const int64_t depth = whole_vectors(a->depth), width = whole_vectors(a->width);
  real *scratch = memory, scales[QUERY_BLOCK];
  for (int i = 0; i < QUERY_BLOCK; i++) scales[i] = a->scale;
  Walk walk, *w = &walk;
  lay_out(w, a, &scratch);
  real *q = take(&scratch, QUERY_BLOCK * depth), *turned_q = take(&scratch, depth * QUERY_BLOCK);
  real *g = take(&scratch, QUERY_BLOCK * width), *turned_g = take(&scratch, width * QUERY_BLOCK);
  real *pulled = take(&scratch, KEY_BLOCK * QUERY_BLOCK), *to_q = take(&scratch, depth * QUERY_BLOCK);
  real *to_k = take(&scratch, (a->keys + 1) * depth), *to_v = take(&scratch, (a->keys + 1) * width);
  Statistics statistics;
  for (int64_t task = begin; task < end; task++) {
    w->g = group_of(job, task / a->parts);
    const Group next = group_of(job, (task / a->parts + 1) % (a->batches * a->key_heads));
    clear(to_k, (a->keys + 1) * (depth + width));
    for (int64_t block = task % a->parts; block < query_blocks(a); block += a->parts) {
      start_queries(w, block);
      expect_backward(w, &next, block);
      read_queries(w, Q, a->depth, a->scale, q, turned_q);
      read_queries(w, G, a->width, 1, g, turned_g);
      read_statistics(w, g, &statistics);
      bool is_first = true;
      for (; next_scores(w, turned_q); is_first = false) {
        const int64_t first = w->keys.first, count = w->keys.end - first;
        multiply(w, w->v, width, 1, count, a->width, turned_g, w->lanes, QUERY_BLOCK, pulled, false);
        pull_softmax(w, &statistics, pulled);
        // A tile takes rows in pairs, so after an odd count one more row is added to. It must not change.
        clear(w->scores + count * QUERY_BLOCK, count % 2 * QUERY_BLOCK), clear(pulled + count * QUERY_BLOCK, count % 2 * QUERY_BLOCK);
        multiply(w, w->scores, QUERY_BLOCK, 1, count + count % 2, w->rows, g, width, width, to_v + first * width, true);
        multiply(w, pulled, QUERY_BLOCK, 1, count + count % 2, w->rows, q, depth, depth, to_k + first * depth, true);
        multiply(w, w->k, 1, depth, a->depth, count, pulled, w->lanes, QUERY_BLOCK, to_q, !is_first);
      }
      if (is_first) clear(to_q, depth * QUERY_BLOCK);
      write_queries(w, TO_Q, a->depth, to_q, scales);
    }
    write_keys(&w->g, TO_K, task % a->parts, a->depth, to_k);
    write_keys(&w->g, TO_V, task % a->parts, a->width, to_v);
  }
}
