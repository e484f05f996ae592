// Attention for too few queries to fill a vector, as in decoding. Memory sets the pace, so keys and values are
// read once, as they are stored. A group's keys are cut into parts for the threads, and a second kernel joins those.

enum { RUN = 64 };  // keys that are taken at a time; attention.py knows this too

// What a part leaves for each row in the shared memory: the mixed values, then the peak and the total.
INLINE real *partial(const Job *job, int64_t task, int64_t row) {
  const Attention *a = (const Attention *)job->sizes;
  return (real *)job->shared + (task * a->queries * a->group + row) * (whole_vectors(a->width) + LANES);
}

// Whole vectors are read where they lie. Other lines go through `spare` first.
typedef struct {
  const void *cells;
  int64_t step;
  Stored stored;
} Lines;

static Lines lines_of(const Group *g, int tensor, Span keys, int64_t length, real *spare) {
  const Stored stored = g->a->stored;
  const Steps steps = g->a->steps[tensor];
  const void *from = cell_at(g->buffers[tensor], key_start(g, tensor, keys.first), stored);
  if (steps.column == 1 && length % LANES == 0) return (Lines){from, steps.row, stored};
  for (int64_t key = 0; key < keys.end - keys.first; key++)
    read_line(stored, spare + key * whole_vectors(length), cell_at(from, key * steps.row, stored), steps.column, length);
  return (Lines){spare, whole_vectors(length), AS_REAL};
}

// Asks for `count` lines, which memory then fetches while we work on others.
INLINE void fetch_lines(const Stored stored, Lines lines, int64_t first, int64_t count, int64_t length) {
  for (int64_t line = first; line < first + count; line++)
    for (int64_t at = 0; at < length; at += stored == AS_REAL ? 64 / sizeof(real) : 32)
      __builtin_prefetch(cell_at(lines.cells, line * lines.step + at, stored));
}

// The scores of `rows` queries for `count` keys. A last vector repeats the last key.
INLINE void score_run(const Stored stored, const real *q, int64_t rows, int64_t depth, Lines k, int64_t count, real *scores) {
  for (int64_t first = 0; first < count; first += LANES) {
    fetch_lines(stored, k, first + RUN, LANES, depth);
    for (int64_t row = 0; row < rows; row++) {
      vector sums[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        const void *line = cell_at(k.cells, MIN(first + i, count - 1) * k.step, stored);
        vector sum = {0};
        for (int64_t at = 0; at < depth; at += LANES) sum += AT(q + row * depth + at) * read_vector(line, at, stored);
        sums[i] = sum;
      }
      AT(scores + row * RUN + first) = totals(sums);
    }
  }
}

// mixed += weights v, for one row and `vectors` of its width. Even and odd keys are summed apart, for speed.
INLINE void mix_columns(const Stored stored, const int vectors, const real *weights, Lines v, int64_t column, int64_t count,
                        real *mixed, bool fetches) {
  vector even[4] = {0}, odd[4] = {0};
  for (int64_t key = 0; key < count; key += 2) {  // the weight after the last is 0
    const int64_t at = key * v.step + column, next = MIN(key + 1, count - 1) * v.step + column;
    if (fetches) fetch_lines(stored, (Lines){cell_at(v.cells, column, stored), v.step}, key + RUN, 2, vectors * LANES);
    UNROLLED for (int i = 0; i < vectors; i++) {
      even[i] += weights[key] * read_vector(v.cells, at + i * LANES, stored);
      odd[i] += weights[key + 1] * read_vector(v.cells, next + i * LANES, stored);
    }
  }
  UNROLLED for (int i = 0; i < vectors; i++) AT(mixed + column + i * LANES) += even[i] + odd[i];
}

INLINE void mix_run(const Stored stored, const real *weights, Lines v, int64_t width, int64_t count, real *mixed, bool fetches) {
  int64_t column = 0;
  for (; column + 4 * LANES <= width; column += 4 * LANES) mix_columns(stored, 4, weights, v, column, count, mixed, fetches);
  for (; column < width; column += LANES) mix_columns(stored, 1, weights, v, column, count, mixed, fetches);
}

// What is added to each row's scores for a run of keys. False if all are hidden.
static bool read_biases(const Group *g, int64_t rows, Span keys, real *biases) {
  int found = 0;
  for (int64_t row = 0; row < rows; row++) {
    real *bias = biases + row * RUN;
    for (int i = 0; i < RUN; i += LANES) AT(bias + i) = splat(HIDDEN);
    Span seen = reach(g, row);
    seen = (Span){MAX(seen.first, keys.first), MIN(seen.end, keys.end)};
    if (seen.first >= seen.end) continue;
    if (g->a->mask) found |= read_mask(g, row, seen, bias + seen.first - keys.first);
    else found = SOME_SEEN, clear(bias + seen.first - keys.first, seen.end - seen.first);
  }
  return found & SOME_SEEN;
}

// Turns a row's scores into exp(score - peak), and scales what was summed under the old peak to suit the new one.
static void exponentiate_row(real *scores, const real *bias, int64_t count, real *mixed, int64_t width) {
  real *peak = mixed + width, *sum = peak + 1;
  vector peaks = splat(*peak), sums = {0};
  for (int64_t i = 0; i < count; i += LANES) peaks = larger(AT(scores + i) = biased(AT(scores + i), AT(bias + i)), peaks);
  UNROLLED for (int turn = 0; turn < LANE_BITS; turn++) peaks = larger(evens(peaks, peaks), odds(peaks, peaks));
  const vector shift = usable(peaks), decay = exp_of_negative(*peak - shift);
  for (int64_t i = 0; i < count; i += LANES) sums += AT(scores + i) = exp_of_negative(AT(scores + i) - shift);
  for (int64_t i = 0; i < width; i += LANES) AT(mixed + i) *= decay;
  *peak = peaks[0], *sum = *sum * decay[0] + total(sums);
}

// A task is one part of the keys that a group sees.
void attention_few(const Job *job, int64_t begin, int64_t end, void *memory) {
  const Attention *a = (const Attention *)job->sizes;
  const int64_t rows = a->queries * a->group, depth = whole_vectors(a->depth), width = whole_vectors(a->width);
  real *scratch = memory, *q = take(&scratch, rows * depth), *spare = take(&scratch, RUN * MAX(depth, width));
  real *scores = take(&scratch, rows * RUN), *biases = take(&scratch, rows * RUN);
  for (int64_t task = begin; task < end; task++) {
    const Group g = group_of(job, task / a->parts);
    const Span all = keys_for(&g, 0, rows);
    const int64_t runs = blocks_in(MAX(0, all.end - all.first), RUN), part = task % a->parts;
    for (int64_t row = 0; row < rows; row++) {
      read_line(AS_REAL, q + row * depth, query_row(&g, Q, row), a->steps[Q].column, a->depth);
      clear(partial(job, task, row), width + LANES);
      partial(job, task, row)[width] = HIDDEN;
    }
    for (int64_t i = 0; i < rows * depth; i += LANES) AT(q + i) *= (real)a->scale;
    for (int64_t run = part * runs / a->parts; run < (part + 1) * runs / a->parts; run++) {
      const Span keys = {all.first + run * RUN, MIN(all.first + (run + 1) * RUN, all.end)};
      const int64_t count = keys.end - keys.first;
      if (!read_biases(&g, rows, keys, biases)) continue;
      const Lines k = lines_of(&g, K, keys, a->depth, spare);
      FOR_STORED(k.stored, score_run, q, rows, depth, k, count, scores);
      const Lines v = lines_of(&g, V, keys, a->width, spare);
      for (int64_t row = 0; row < rows; row++) {
        exponentiate_row(scores + row * RUN, biases + row * RUN, count, partial(job, task, row), width);
        FOR_STORED(v.stored, mix_run, scores + row * RUN, v, width, count, partial(job, task, row), row == 0);
      }
    }
  }
}

// A task is one group.
void attention_join(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Attention *a = (const Attention *)job->sizes;
  const int64_t width = whole_vectors(a->width);
  real *mixed = scratch;
  for (int64_t task = begin; task < end; task++) {
    const Group g = group_of(job, task);
    for (int64_t row = 0; row < a->queries * a->group; row++) {
      real peak = HIDDEN, sum = 0;
      for (int64_t part = 0; part < a->parts; part++) peak = MAX(peak, partial(job, task * a->parts + part, row)[width]);
      clear(mixed, width);
      for (int64_t part = 0; part < a->parts; part++) {
        const real *found = partial(job, task * a->parts + part, row);
        const vector decay = exp_of_negative(found[width] - usable(splat(peak)));
        for (int64_t i = 0; i < width; i += LANES) AT(mixed + i) += AT(found + i) * decay;
        sum += found[width + 1] * decay[0];
      }
      const real factor = finish_row(&g, row, peak, sum);
      for (int64_t i = 0; i < width; i += LANES) AT(mixed + i) *= factor;
      copy(query_row(&g, MIXED, row), mixed, a->width);
    }
  }
}
