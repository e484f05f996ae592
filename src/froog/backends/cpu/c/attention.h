// What the attention kernels share: their arguments, which keys a query sees, and dropout.
//
// The heads that share keys are taken together: `row` r of a group is query r / group of its head r % group.

#define HIDDEN (-(real)__builtin_inf())

enum { Q, K, V, MASK, OFFSET, LENGTH, KEY, MIXED, PEAK, LOG_TOTAL, G, TO_Q, TO_K, TO_V, TENSORS };  // the buffers
enum { NO_MASK, BOOLEANS, FLOATS };

typedef struct {
  int64_t batch, head, row, column;
} Steps;

typedef struct {
  int64_t batches, key_heads, group, queries, keys, depth, width;  // keys have `depth` cells, values `width`
  int64_t stored, mask, has_offset, has_length, causal, window, parts, drops, kept_share;
  double scale, growth;
  Steps steps[TENSORS];
} Attention;

// One group of heads in one example.
typedef struct {
  const Attention *a;
  void *const *buffers;
  int64_t batch, key_head, offset, length;
} Group;

static Group group_of(const Job *job, int64_t number) {
  const Attention *a = (const Attention *)job->sizes;
  Group g = {a, job->buffers, number / a->key_heads, number % a->key_heads, 0, a->keys};
  if (a->has_offset) g.offset = ((const int32_t *)g.buffers[OFFSET])[g.batch * a->steps[OFFSET].batch];
  if (a->has_length) g.length = MIN(a->keys, ((const int32_t *)g.buffers[LENGTH])[g.batch * a->steps[LENGTH].batch]);
  return g;
}

// Where a row starts in a tensor that has one for each query, and in one that has one for each key.
INLINE int64_t query_start(const Group *g, int tensor, int64_t row) {
  const Steps *steps = &g->a->steps[tensor];
  const uint32_t group = g->a->group, head = g->key_head * group + (uint32_t)row % group;
  return g->batch * steps->batch + head * steps->head + (uint32_t)row / group * steps->row;
}

INLINE int64_t key_start(const Group *g, int tensor, int64_t key) {
  const Steps *steps = &g->a->steps[tensor];
  return g->batch * steps->batch + g->key_head * steps->head + key * steps->row;
}

INLINE real *query_row(const Group *g, int tensor, int64_t row) {
  return (real *)g->buffers[tensor] + query_start(g, tensor, row);
}

typedef struct {
  int64_t first, end;
} Span;

// The keys that a row may see, as far as positions tell. Both ends grow with the row.
INLINE Span reach(const Group *g, int64_t row) {
  const Attention *a = g->a;
  const int64_t position = g->offset + (uint32_t)row / (uint32_t)a->group;
  const int64_t end = a->causal ? position + 1 : a->window ? position + a->window : g->length;
  return (Span){a->window ? MAX(0, position - a->window + 1) : 0, MIN(end, g->length)};
}

// What the mask adds to the score at this cell of it.
INLINE real mask_cell(const Group *g, int64_t at) {
  if (g->a->mask == FLOATS) return ((const real *)g->buffers[MASK])[at];
  return ((const uint8_t *)g->buffers[MASK])[at] ? 0 : HIDDEN;
}

// Whether all rows of a group have the same mask, as when it hides padding.
INLINE bool masks_whole_keys(const Attention *a) {
  return a->mask && (!a->steps[MASK].row || a->queries == 1) && (!a->steps[MASK].head || a->group == 1);
}

// The keys that any of these rows may see.
static Span keys_for(const Group *g, int64_t row, int64_t rows) {
  Span keys = {reach(g, row).first, reach(g, row + rows - 1).end};
  if (masks_whole_keys(g->a)) {
    const int64_t start = query_start(g, MASK, row), step = g->a->steps[MASK].column;
    while (keys.first < keys.end && mask_cell(g, start + keys.first * step) == HIDDEN) keys.first++;
    while (keys.first < keys.end && mask_cell(g, start + (keys.end - 1) * step) == HIDDEN) keys.end--;
  }
  return keys;
}

enum { SOME_SEEN = 1, SOME_CHANGED = 2 };

// What is added to one row's scores for some keys, into `bias`. Returns which of the two above hold.
static int read_mask(const Group *g, int64_t row, Span keys, real *restrict bias) {
  const int64_t count = keys.end - keys.first, step = g->a->steps[MASK].column;
  const int64_t start = query_start(g, MASK, row) + keys.first * step;
  if (step == 1 && g->a->mask == BOOLEANS) {
    const uint8_t *flags = (const uint8_t *)g->buffers[MASK] + start;
#pragma omp simd simdlen(16)
    for (int64_t i = 0; i < count; i++) bias[i] = flags[i] ? 0 : HIDDEN;
  } else if (step == 1) {
    copy(bias, (const real *)g->buffers[MASK] + start, count);
  } else {
    for (int64_t i = 0; i < count; i++) bias[i] = mask_cell(g, start + i * step);
  }
  int found = 0;
#pragma omp simd reduction(| : found)
  for (int64_t i = 0; i < count; i++) found |= (bias[i] != HIDDEN) * SOME_SEEN | (bias[i] != 0) * SOME_CHANGED;
  return found;
}

INLINE vector biased(vector scores, vector bias) { return choose(bias == HIDDEN, bias, scores + bias); }

// exp(x) for x <= 0 or NaN. What would be no normal float is 0.
INLINE vector exp_of_negative(vector x) {
#if REAL_BYTES == 8
  for (int lane = 0; lane < LANES; lane++) x[lane] = exp_float64(x[lane]);
  return x;
#else
  const vector shifted = x * 0x1.715476p0f + (0x1.8p23f + 127);  // rounds x / ln(2) into the low bits
  const vector r = x - (shifted - (0x1.8p23f + 127)) * 0x1.62e43p-1f;
  const vector high = (r * 0x1.0fa784p-7f + 0x1.573b4ap-5f) * r + 0x1.555a7p-3f;
  const vector series = ((high * r + 0x1.fffdc2p-2f) * r + 0x1.fffff6p-1f) * r + 1.0f;
  return choose(x < -87.0f, (vector){0}, series * (vector)((truths)shifted << 23));
#endif
}

// A peak is HIDDEN until its row has seen a key; subtracting that would give NaN.
INLINE vector usable(vector peak) { return choose(peak == HIDDEN, (vector){0}, peak); }

// `total` is that of exp(score - peak). Returns what the row's mixed values are to be multiplied by.
static real finish_row(const Group *g, int64_t row, real peak, real total) {
  *query_row(g, PEAK, row) = peak == HIDDEN ? 0 : peak;
  *query_row(g, LOG_TOTAL, row) = total == 0 ? 0 : REAL_BYTES == 8 ? __builtin_log(total) : log_float32(total);
  return total == 0 ? 0 : 1 / total;
}

// A row's seed for dropout: the primitive `random_bits` of its number.
INLINE uint32_t seed_of(const Group *g, int64_t row) {
  static const int turns[2][4] = {{17, 29, 16, 24}, {13, 15, 26, 6}};
  const int64_t group = g->a->group, head = (g->batch * g->a->key_heads + g->key_head) * group + row % group;
  const uint32_t *key = g->buffers[KEY], keys[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  uint32_t a = head * g->a->queries + row / group + keys[0], b = keys[1];
  UNROLLED for (int n = 1; n <= 5; n++) {
    UNROLLED for (int i = 0; i < 4; i++) a += b, b = (b << turns[n % 2][i] | b >> (32 - turns[n % 2][i])) ^ a;
    a += keys[n % 3], b += keys[(n + 1) % 3] + n;
  }
  return a;
}

// For the weights that a vector of rows give to one key: 0 if dropped, else `growth`. `share` of 2^24 are kept.
INLINE vector kept_factors(const uint32_t *seeds, uint32_t key, int32_t share, real growth) {
  typedef uint32_t words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
  words bits = *(const words *)seeds + key * 0x9E3779B9u;
  bits = (bits ^ bits >> 16) * 0x7FEB352Du;
  bits = (bits ^ bits >> 15) * 0x846CA68Bu;
  return choose(__builtin_convertvector(bits >> 8, truths) < share, splat(growth), (vector){0});
}

// The next `cells` of a thread's scratch.
INLINE real *take(real **scratch, int64_t cells) {
  real *start = *scratch;
  *scratch += whole_vectors(cells);
  return start;
}
