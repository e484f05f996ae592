// A stable merge sort of positions, with NaN last. `Key` is the type of the values.

typedef struct {
  Key key;
  int64_t position;
} Entry;

INLINE bool is_before(Key a, Key b) { return (a < b) | ((b != b) & (a == a)); }

static void merge(Entry *to, const Entry *left, const Entry *middle, const Entry *end) {
  const Entry *right = middle;
  while (left < middle && right < end) {
    const bool overtakes = is_before(right->key, left->key);
    *to++ = *(overtakes ? right : left);
    right += overtakes, left += !overtakes;
  }
  while (left < middle) *to++ = *left++;
  while (right < end) *to++ = *right++;
}

// buffers: the values (outer, length, inner), and their order. A task is one line of `length` cells.
void argsort(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const int64_t length = job->sizes[0], inner = job->sizes[1];
  for (int64_t task = begin; task < end; task++) {
    const int64_t first = task / inner * length * inner + task % inner;
    Entry *from = scratch, *to = from + length;
    for (int64_t i = 0; i < length; i++) from[i] = (Entry){((const Key *)job->buffers[0])[first + i * inner], i};
    for (int64_t run = 1; run < length; run *= 2) {
      for (int64_t at = 0; at < length; at += 2 * run)
        merge(to + at, from + at, from + MIN(at + run, length), from + MIN(at + 2 * run, length));
      Entry *merged = to;
      to = from, from = merged;
    }
    for (int64_t i = 0; i < length; i++) ((int64_t *)job->buffers[1])[first + i * inner] = from[i].position;
  }
}
