// The loops over raw rows: putting values into bins, and walking down trees.
#define BINS 256
#define MISSING (BINS - 1)
#define BLOCK 1024  // rows that visit a tree together, while it is in the cache
#define LANES 8     // searches that run side by side, so that none waits for its own loads

typedef void Parallel(Task *, const Job *, int64_t, int64_t, int64_t, char *, int64_t);

typedef struct {
  double threshold;
  int32_t feature, left, missing_left;
} Fork;

typedef uint8_t Set[BINS / 8];  // a bit for each bin

INLINE bool has(const Set set, int bin) { return set[bin / 8] >> bin % 8 & 1; }

static void bin_rows(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const double *values = job->buffers[0], (*edges)[BINS] = job->buffers[1];
  uint8_t *bins = job->buffers[2];
  int64_t features = job->sizes[0];
  for (int64_t start = begin; start < end; start += LANES)
    for (int64_t feature = 0; feature < features; feature++) {
      int64_t lanes = MIN(LANES, end - start), at = start * features + feature, bin[LANES] = {0};
      double value[LANES];
      for (int i = 0; i < LANES; i++) value[i] = values[at + MIN(i, lanes - 1) * features];
      for (int64_t step = BINS / 2; step; step /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < LANES; i++) bin[i] += step * (edges[feature][bin[i] + step - 1] < value[i]);
      for (int i = 0; i < lanes; i++) bins[at + i * features] = value[i] == value[i] ? bin[i] : MISSING;
    }
}

static void walk_rows(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const double *values = job->buffers[0], *leaves = job->buffers[2];
  const Fork *forks = job->buffers[1];
  const int64_t *starts = job->buffers[3];
  double *sums = job->buffers[4];
  const Set *left_sets = job->buffers[5];
  int64_t features = job->sizes[0], trees = job->sizes[1], width = job->sizes[2], outputs = job->sizes[3];
  for (int64_t block = begin; block < end; block += BLOCK)
    for (int64_t tree = 0; tree < trees; tree++) {
      const Fork *root = forks + starts[tree];
      int64_t column = tree * width % outputs, stop = MIN(block + BLOCK, end);
      for (int64_t start = block; start < stop; start += LANES) {
        int64_t lanes = MIN(LANES, stop - start), at[LANES] = {0};
        for (int64_t moving = root->left; moving;) {
          moving = 0;
          for (int i = 0; i < lanes; i++) {
            const Fork *fork = root + at[i];
            double value = values[(start + i) * features + fork->feature];
            int64_t right = (value > fork->threshold) | (value != value) & !fork->missing_left;
            if (left_sets && fork->threshold != fork->threshold)
              right = !has(left_sets[fork - forks], value >= 0 && value < MISSING ? (int)value : MISSING);
            at[i] += (fork->left + right - at[i]) & -(int64_t)(fork->left != 0);
            moving |= fork->left;
          }
        }
        for (int i = 0; i < lanes; i++)
          for (int64_t k = 0; k < width; k++)
            sums[(start + i) * outputs + column + k] += leaves[(starts[tree] + at[i]) * width + k];
      }
    }
}

void to_bins(Parallel *parallel, void *const *buffers, const int64_t *sizes, int64_t rows, int64_t threads) {
  parallel(bin_rows, &(Job){buffers, sizes}, rows, 256, threads, 0, 0);
}

void walk(Parallel *parallel, void *const *buffers, const int64_t *sizes, int64_t rows, int64_t threads) {
  parallel(walk_rows, &(Job){buffers, sizes}, rows, 256, threads, 0, 0);
}
