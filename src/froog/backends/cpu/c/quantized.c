// Products with a quantised matrix, compiled once for each kind: BITS, HAS_OFFSETS, SPAN and GROUP are those of
// composites/quantized.py, which describes the layout. The input's rows, here called tokens, are rounded to
// bytes block by block, so that the multiplying is done in integers.

enum {
  PANEL = 16,
  BLOCK = 32,
  GROUPS = BLOCK / GROUP,  // in a block
  HEADER = SPAN == 64 ? 1 + HAS_OFFSETS : 1 + (1 + HAS_OFFSETS) * SPAN / GROUP / 4,
  SPAN_WORDS = HEADER + SPAN / BLOCK * BITS,
  ZERO = HAS_OFFSETS || SIGNED_CODES ? 0 : 1 << (BITS - 1),
  COLUMNS = 2 * PANEL,  // of the result, in one task
  AHEAD = 4096 / sizeof(uint32_t),
};
#define WORD(rows, number) (*(const Words *)((rows) + (number) * PANEL))

// One block of a vector of rows.
typedef struct {
  Words codes[BLOCK / 4];
  Floats scales[GROUPS], offset;
} Unpacked;

INLINE Words plane(const uint32_t *words, const int width, const int quad) {
  return WORD(words, quad % width) >> quad / width * width & ((1u << width) - 1) * 0x01010101u;
}

INLINE Floats multiplier(const uint32_t *span, int number) {
  return __builtin_convertvector((Integers)(WORD(span, 1 + number / 4) << (24 - number % 4 * 8)) >> 24, Floats);
}

INLINE Unpacked unpack(const uint32_t *span, int block) {
  Unpacked u;
  u.offset = (Floats){0};
  const uint32_t *words = span + (HEADER + block * BITS) * PANEL;
#pragma GCC unroll 8
  for (int quad = 0; quad < BLOCK / 4; quad++) {
    u.codes[quad] = plane(words, BITS == 8 ? 8 : 4, quad);
    if (BITS % 4) u.codes[quad] |= plane(words + 4 * PANEL, MAX(BITS % 4, 1), quad) << 4;
    if (SIGNED_CODES) u.codes[quad] ^= 0x80808080;
  }
  if (SPAN == 64) {
    u.scales[0] = widened(WORD(span, 0) >> 16 * block);
    if (HAS_OFFSETS) u.offset = widened(WORD(span, 1) >> 16 * block);
  } else {
#pragma GCC unroll 2
    for (int group = 0; group < GROUPS; group++)
      u.scales[group] = widened(WORD(span, 0)) * multiplier(span, block * GROUPS + group);
    if (HAS_OFFSETS) u.offset = widened(WORD(span, 0) >> 16) * multiplier(span, SPAN / GROUP + block);
  }
  return u;
}

// One block of a token. `starts` take the codes' zero out of the sums, and `total` meets the offset.
typedef struct {
  Quad quads[BLOCK / 4];
  float scale, total;
  int32_t starts[2];
} Rounded;

// Tokens are taken in tiles. A tile's Rounded lie together, by block and then by token.
typedef struct {
  int64_t tokens, tile, depth, matrices, panels[];
} Sizes;

typedef int32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
typedef int8_t Bytes VECTOR(int8_t);
#define LARGER(a, b) ((a) ^ ((a) ^ (b)) & (a) < (b))

INLINE int32_t largest_lane(Integers all) {
  Four four = *(Four *)&all;
#pragma GCC unroll 4
  for (int i = 1; i < LANES / 4; i++) four = LARGER(four, ((Four *)&all)[i]);
  return MAX(MAX(four[0], four[1]), MAX(four[2], four[3]));
}

INLINE int32_t sum_of_lanes(Integers all) {
  Four four = *(Four *)&all;
#pragma GCC unroll 4
  for (int i = 1; i < LANES / 4; i++) four += ((Four *)&all)[i];
  return four[0] + four[1] + four[2] + four[3];
}

INLINE void round_block(Rounded *to, const Floats *x) {
  Integers largest = {0};  // compared as bits, so that a NaN wins, and spreads through the scale
#pragma GCC unroll 8
  for (int i = 0; i < BLOCK / LANES; i++) largest = LARGER(largest, (Integers)x[i] & 0x7FFFFFFF);
  const float peak = (union { int32_t bits; float value; }){largest_lane(largest)}.value;
  const float stretch = peak > 1e-36f ? 127 / peak : 0;
  int32_t total = 0;
#pragma GCC unroll 2
  for (int group = 0; group < GROUPS; group++) {
    Integers sums = {0};
#pragma GCC unroll 8
    for (int i = group * GROUP / LANES; i < (group + 1) * GROUP / LANES; i++) {
      const Integers whole = (Integers)(x[i] * stretch + 0x1.8p23f) - 0x4B400000;  // the sum has no bits for a fraction
      ((Bytes *)to->quads)[i] = __builtin_convertvector(whole, Bytes);
      sums += whole;
    }
    const int32_t sum = sum_of_lanes(sums);
    to->starts[group] = -ZERO * sum, total += sum;
  }
  to->scale = peak * (1.0f / 127), to->total = to->scale * total;
}

// buffers: x, and its Rounded. A task is a token.
void round_tokens(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Sizes *s = (const Sizes *)job->sizes;
  const int64_t blocks = s->depth / BLOCK;
  for (int64_t token = begin; token < end; token++) {
    const int64_t first = token - token % s->tile, tokens = MIN(s->tile, s->tokens - first);
    Rounded *to = (Rounded *)job->buffers[1] + first * blocks + token - first;
    const float *x = (const float *)job->buffers[0] + token * s->depth;
    for (int64_t block = 0; block < blocks; block++) round_block(to + block * tokens, (const Floats *)(x + block * BLOCK));
  }
}

INLINE void accumulate(Floats *sums, const Unpacked *u, const Rounded *x) {
  Floats parts[GROUPS];
#pragma GCC unroll 2
  for (int group = 0; group < GROUPS; group++) {
    const int quad = group * GROUP / 4;
    const Integers start = (Integers){0} + (ZERO ? x->starts[group] : 0);
    parts[group] = __builtin_convertvector(dots(start, u->codes + quad, x->quads + quad, GROUP / 4), Floats);
  }
  Floats scaled = parts[0] * u->scales[0];
  if (GROUPS == 2) scaled += parts[GROUPS - 1] * u->scales[GROUPS - 1];
  *sums += scaled * x->scale;
  if (HAS_OFFSETS) *sums -= u->offset * x->total;
}

// Adds the products of `count` panels to `sums` (tokens, COLUMNS). A block is unpacked once, into registers, for all
// the tokens. Two vectors of rows share the loads of a token's quads, where the registers can hold them.
INLINE void multiply(const uint32_t *panel, const int count, const Rounded *x, const int64_t tokens, int64_t depth,
                     float *restrict sums) {
  const int64_t words = depth / SPAN * SPAN_WORDS * PANEL;
  const int lines = (SPAN_WORDS * BLOCK + SPAN - 1) / SPAN, wide = LANES == 4 || LANES == 16 && count == 2 ? 2 : 1;
  for (const uint32_t *span = panel; span < panel + words; span += SPAN_WORDS * PANEL) {
    for (int block = 0; block < SPAN / BLOCK; block++, x += tokens) {
#pragma GCC unroll 32
      for (int line = 0; line < lines * count; line++)
        __builtin_prefetch(span + line / lines * words + (block * lines + line % lines) * PANEL + AHEAD);
      for (int column = 0; column < count * PANEL; column += wide * LANES) {
        const int other = column + (wide - 1) * LANES;
        const Unpacked left = unpack(span + column / PANEL * words + column % PANEL, block);
        const Unpacked right = unpack(span + other / PANEL * words + other % PANEL, block);
        for (int64_t token = 0; token < tokens; token++) {
          const Rounded in = x[token];
          accumulate((Floats *)(sums + token * COLUMNS + column), &left, &in);
          if (wide == 2) accumulate((Floats *)(sums + token * COLUMNS + other), &right, &in);
        }
      }
    }
  }
}

// buffers: the Rounded input, the matrices, and the result, which has their columns side by side. A task is two
// panels and a tile of tokens.
void quantized_product(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Sizes *s = (const Sizes *)job->sizes;
  const int64_t words = s->depth / SPAN * SPAN_WORDS * PANEL;
  int64_t pairs = 0, width = 0;
  for (int64_t i = 0; i < s->matrices; i++) pairs += (s->panels[i] + 1) / 2, width += s->panels[i] * PANEL;
  float *sums = scratch, *out = job->buffers[1 + s->matrices];
  for (int64_t task = begin; task < end; task++) {
    int64_t matrix = 0, panel = task % pairs * 2, column = 0;
    for (; panel >= s->panels[matrix]; matrix++)
      panel -= (s->panels[matrix] + 1) / 2 * 2, column += s->panels[matrix] * PANEL;
    column += panel * PANEL;
    const int64_t first = task / pairs * s->tile, tokens = MIN(s->tile, s->tokens - first);
    const int64_t count = MIN(2, s->panels[matrix] - panel);
    const uint32_t *start = (const uint32_t *)job->buffers[1 + matrix] + panel * words;
    const Rounded *x = (const Rounded *)job->buffers[0] + first * (s->depth / BLOCK);
    for (int64_t i = 0; i < tokens * COLUMNS; i += LANES) *(Floats *)(sums + i) = (Floats){0};
    if (tokens == 1)  // memory is fastest when it is read in one stream
      for (int i = 0; i < count; i++) multiply(start + i * words, 1, x, 1, s->depth, sums + i * PANEL);
    else if (count == 2)
      multiply(start, 2, x, tokens, s->depth, sums);
    else
      multiply(start, 1, x, tokens, s->depth, sums);
    if (job->epilogue) {
      job->epilogue(job->epilogue_buffers, job->epilogue_sizes, sums, COLUMNS, first, tokens, column, count * PANEL);
      continue;
    }
    for (int64_t token = 0; token < tokens; token++)
      for (int i = 0; i < count * PANEL; i += LANES)
        *(Floats *)(out + (first + token) * width + column + i) = *(Floats *)(sums + token * COLUMNS + i);
  }
}

// buffers: the matrix, its user, and the result (depth, rows). A task is a span of all rows, whose part of the result is one run.
void dequantize(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Sizes *s = (const Sizes *)job->sizes;
  const int64_t words = s->depth / SPAN * SPAN_WORDS * PANEL, rows = s->panels[0] * PANEL;
  for (int64_t task = begin; task < end; task++) {
    for (int64_t row = 0; row < rows; row += LANES) {
      const uint32_t *span = (const uint32_t *)job->buffers[0] + row / PANEL * words + task * SPAN_WORDS * PANEL + row % PANEL;
      for (int block = 0; block < SPAN / BLOCK; block++) {
        const Unpacked u = unpack(span, block);
        float *to = (float *)job->buffers[2] + (task * SPAN + block * BLOCK) * rows + row;
        for (int k = 0; k < BLOCK; k++) {
          Integers code = (Integers)(u.codes[k / 4] >> k % 4 * 8 & 255) - ZERO;
          if (SIGNED_CODES) code = (code ^ 128) - 128;
          *(Floats *)(to + k * rows) = __builtin_convertvector(code, Floats) * u.scales[k / GROUP] - u.offset;
        }
      }
    }
  }
}
