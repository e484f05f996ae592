// Grows one tree. reference.py does the same in NumPy, and says more plainly what is computed.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FEW_ROWS 128     // below this, noting which bins were hit beats looking through all of them
#define MANY_ROWS 1024   // from here on, a node's histogram is kept, to spare its larger child the counting
#define SHARED_WORK 4096 // cells of the table; fewer are not worth a second thread
#define GROUP 32         // features counted in one pass over the rows; their cells stay in the cache
#define AHEAD 16

// A histogram has a cell for each feature and bin: these sums, with one PULL for each output.
enum { WEIGHT, COUNT, PULL };
typedef double Cell __attribute__((vector_size(32), aligned(8)));  // the cell of a single output

typedef struct {
  double gain;
  int32_t feature, bin, missing_left, left, begin, end, depth, slot;
  Set left_set;
} Node;

typedef struct {
  double score;
  int32_t bin, missing_left;
  Set left_set;
} Split;

// The same fields in the same order as in compiled.py, which owns all the memory.
typedef struct {
  Parallel *parallel;
  const uint8_t *by_row, *by_column, *bin_counts, *is_categorical;
  const double (*stats)[2];  // pull and weight
  const int32_t *labels;     // the output that each row pulls on, or null if there is one
  int32_t *rows, *spare_rows, *order, *queue, *free_slots;
  Node *nodes;
  Split *splits;
  double *totals, *blank, *slots;
  int64_t height, features, row_count, outputs, width, free_count, threads;
  int64_t max_leaves, max_depth, max_features, min_split, min_leaf, min_category, best_first;
  uint64_t seed;
  double min_weight, l2, noise;
} Grower;

// One look at some features of one node.
typedef struct {
  const Grower *grower;
  const Node *node;
  const double *total, *sibling;  // with a sibling, `cells` arrives as the parent's histogram
  const int32_t *features;
  double *cells;
  int64_t count, groups;
} Search;

INLINE void add_row(const Grower *g, double *cell, int64_t row) {
  cell[WEIGHT] += g->stats[row][1];
  cell[COUNT] += 1;
  cell[PULL + (g->labels ? g->labels[row] : 0)] += g->stats[row][0];
}

INLINE void count_rows(const Search *s, const int32_t *features, int64_t count, double *cells,
                       uint64_t (*hit)[BINS / 64], bool single) {
  const Grower g = *s->grower;
  for (int64_t i = s->node->begin, end = s->node->end; i < end; i++) {
    int64_t row = g.rows[i], later = g.rows[MIN(i + AHEAD, end - 1)];
    __builtin_prefetch(g.by_row + later * g.features + features[0]);
    __builtin_prefetch(g.by_row + later * g.features + features[count - 1]);
    __builtin_prefetch(g.stats + later);
    const uint8_t *bins = g.by_row + row * g.features;
    Cell sums = {g.stats[row][1], 1, g.stats[row][0], 0};
    for (int64_t j = 0; j < count; j++) {
      int64_t bin = bins[features[j]];
      if (hit) hit[j][bin / 64] |= 1ull << bin % 64;
      if (single) ((Cell *)cells)[j * BINS + bin] += sums;
      else add_row(&g, cells + (j * BINS + bin) * g.width, row);
    }
  }
}

INLINE double score_of(const Grower *g, const double *left, const double *total, int64_t outputs) {
  double right_weight = total[WEIGHT] - left[WEIGHT], on_left = 0, on_right = 0;
  if (left[COUNT] < g->min_leaf || total[COUNT] - left[COUNT] < g->min_leaf) return -INFINITY;
  if (left[WEIGHT] <= g->min_weight || right_weight <= g->min_weight) return -INFINITY;
  for (int64_t k = PULL; k < PULL + outputs; k++) {
    on_left += left[k] * left[k];
    on_right += (total[k] - left[k]) * (total[k] - left[k]);
  }
  return on_left / (left[WEIGHT] + g->l2) + on_right / (right_weight + g->l2);
}

// The best cut of one feature, among the `used` bins.
INLINE Split best_cut(const Search *s, const double *cells, const uint8_t *used, int count, int64_t outputs) {
  const Grower *g = s->grower;
  const double *missing = cells + MISSING * g->width;
  bool any_missing = missing[COUNT] > 0;
  double left[PULL + outputs], with_missing[PULL + outputs];
  for (int64_t k = 0; k < PULL + outputs; k++) left[k] = 0;
  Split best = {-INFINITY};
  for (int i = 0; i + 1 < count; i++) {
    for (int64_t k = 0; k < PULL + outputs; k++) left[k] += cells[used[i] * g->width + k];
    int bin = used[i + 1] == MISSING ? MISSING - 1 : (used[i] + used[i + 1]) / 2;
    double score = score_of(g, left, s->total, outputs);
    if (score > best.score) best = (Split){score, bin, !any_missing && 2 * left[COUNT] > s->total[COUNT]};
    if (!any_missing) continue;
    for (int64_t k = 0; k < PULL + outputs; k++) with_missing[k] = left[k] + missing[k];
    score = score_of(g, with_missing, s->total, outputs);
    if (score > best.score) best = (Split){score, bin, true};
  }
  return best;
}

typedef struct {
  double mean;
  int bin;
} Category;

static int by_mean(const void *first, const void *second) {
  const Category *a = first, *b = second;
  return a->mean != b->mean ? (a->mean > b->mean ? 1 : -1) : a->bin - b->bin;
}

// The best way to part the `used` categories in two.
static Split best_set(const Search *s, const double *cells, const uint8_t *used, int count) {
  const Grower *g = s->grower;
  Split best = {-INFINITY};
  Category order[BINS];
  for (int64_t output = PULL + (g->outputs == 2); output < PULL + g->outputs; output++) {
    for (int i = 0; i < count; i++) {
      const double *sums = cells + used[i] * g->width;
      if (sums[COUNT] < g->min_category || sums[WEIGHT] <= 0) sums = s->total;
      order[i] = (Category){sums[output] / MAX(sums[WEIGHT], 1), used[i]};
    }
    qsort(order, count, sizeof *order, by_mean);
    double left[PULL + g->outputs], rows = 0;
    memset(left, 0, sizeof left);
    int cut = -1;
    for (int i = 0; i + 1 < count; i++) {
      for (int64_t k = 0; k < PULL + g->outputs; k++) left[k] += cells[order[i].bin * g->width + k];
      double score = order[i].mean < order[i + 1].mean ? score_of(g, left, s->total, g->outputs) : -INFINITY;
      if (score > best.score) best.score = score, cut = i, rows = left[COUNT];
    }
    if (cut < 0) continue;
    bool most_go_left = 2 * rows > s->total[COUNT];
    memset(best.left_set, most_go_left ? 0xff : 0, sizeof(Set));
    for (int i = 0; i < count; i++)
      if ((i <= cut) != most_go_left) best.left_set[order[i].bin / 8] ^= 1 << order[i].bin % 8;
  }
  return best;
}

INLINE void search_group(const Search *s, int64_t first, int64_t count, bool single) {
  const Grower *g = s->grower;
  int64_t width = single ? 4 : g->width, size = BINS * width;
  double *cells = s->cells + first * size;
  bool borrowed = s->cells == g->blank, few = borrowed && s->total[COUNT] < FEW_ROWS;
  uint64_t hit[GROUP][BINS / 64];
  if (s->sibling) {
    for (int64_t i = 0; i < count * size; i++) cells[i] -= s->sibling[first * size + i];
  } else if (few) {
    memset(hit, 0, count * sizeof *hit);
    count_rows(s, s->features + first, count, cells, hit, single);
  } else {
    if (!borrowed) memset(cells, 0, count * size * sizeof(double));
    count_rows(s, s->features + first, count, cells, 0, single);
  }
  for (int64_t j = 0; j < count; j++, cells += size) {
    uint8_t used[BINS];
    int found = 0;
    if (few) {
      for (int word = 0; word < BINS / 64; word++)
        for (uint64_t bits = hit[j][word]; bits; bits &= bits - 1)
          used[found++] = word * 64 + __builtin_ctzll(bits);
    } else {
      for (int bin = 0, bins = g->bin_counts[s->features[first + j]]; bin < bins; bin++) {
        used[found] = bin;
        found += cells[bin * width + COUNT] > 0;
      }
      if (cells[MISSING * width + COUNT] > 0) used[found++] = MISSING;
    }
    if (g->is_categorical[s->features[first + j]]) g->splits[first + j] = best_set(s, cells, used, found);
    else g->splits[first + j] = best_cut(s, cells, used, found, single ? 1 : g->outputs);
    if (borrowed)
      for (int i = 0; i < found; i++) memset(cells + used[i] * width, 0, width * sizeof(double));
  }
}

static void search_groups(const Job *job, int64_t begin, int64_t end, void *scratch) {
  const Search *s = job->shared;
  for (int64_t group = begin; group < end; group++) {
    int64_t first = s->count * group / s->groups, count = s->count * (group + 1) / s->groups - first;
    if (s->grower->outputs == 1) search_group(s, first, count, true);
    else search_group(s, first, count, false);
  }
}

static double *histogram(const Grower *g, int64_t slot) {
  return slot < 0 ? g->blank : g->slots + slot * g->features * BINS * g->width;
}

static int32_t take_slot(Grower *g) { return g->free_count ? g->free_slots[--g->free_count] : -1; }

static void return_slot(Grower *g, Node *node) {
  if (node->slot >= 0) g->free_slots[g->free_count++] = node->slot;
  node->slot = -1;
}

static uint64_t splitmix(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

static bool may_split(const Grower *g, int64_t id) {
  const double *total = g->totals + id * g->width;
  if (total[COUNT] < g->min_split || g->nodes[id].depth >= g->max_depth) return false;
  for (int64_t k = 0; g->labels && k < g->outputs; k++)
    if (total[PULL + k] == total[WEIGHT]) return false;
  return true;
}

// Notes the node's best split in it, if it has one. A node with a slot gets its histogram in any case.
static void find_split(Grower *g, int64_t id, const double *sibling) {
  Node *node = g->nodes + id;
  bool wanted = may_split(g, id);
  if (!wanted && node->slot < 0) return;
  const double *total = g->totals + id * g->width;
  double best = -INFINITY, unsplit = 0;
  for (int64_t first = 0; first < g->features && best == -INFINITY; first += g->max_features) {
    int64_t count = MIN(g->max_features, g->features - first);
    for (int64_t i = first; g->max_features < g->features && i < first + count; i++) {
      int64_t other = i + splitmix(&g->seed) % (g->features - i), feature = g->order[other];
      g->order[other] = g->order[i], g->order[i] = feature;
    }
    int64_t threads = sibling || total[COUNT] * count >= SHARED_WORK ? g->threads : 1;
    int64_t groups = MIN(count, (count + GROUP * threads - 1) / (GROUP * threads) * threads);
    Search search = {g, node, total, sibling, g->order + first, histogram(g, node->slot), count, groups};
    g->parallel(search_groups, &(Job){.shared = &search}, groups, 1, threads, 0, 0);
    for (int64_t j = 0; j < count; j++) {
      if (!(g->splits[j].score > best)) continue;
      best = g->splits[j].score;
      node->feature = g->order[first + j];
      node->bin = g->splits[j].bin, node->missing_left = g->splits[j].missing_left;
      memcpy(node->left_set, g->splits[j].left_set, sizeof(Set));
    }
  }
  for (int64_t k = PULL; k < PULL + g->outputs; k++) unsplit += total[k] * total[k];
  node->gain = best - unsplit / (total[WEIGHT] + g->l2);
  if (!wanted || best == -INFINITY || !(g->labels || node->gain > g->noise * best)) node->feature = -1;
}

static bool sooner(const Grower *g, int32_t a, int32_t b) {
  return g->best_first && g->nodes[a].gain != g->nodes[b].gain ? g->nodes[a].gain > g->nodes[b].gain : a > b;
}

// The nodes that wait to be split form a binary heap.
static void offer(Grower *g, int64_t *waiting, int32_t id) {
  Node *node = g->nodes + id;
  if (node->feature < 0 || node->end - node->begin < MANY_ROWS) return_slot(g, node);
  if (node->feature < 0) return;
  int64_t at = (*waiting)++;
  for (; at && sooner(g, id, g->queue[(at - 1) / 2]); at = (at - 1) / 2) g->queue[at] = g->queue[(at - 1) / 2];
  g->queue[at] = id;
}

static int32_t next_node(Grower *g, int64_t *waiting) {
  int32_t first = g->queue[0], last = g->queue[--*waiting];
  int64_t at = 0;
  for (int64_t child; (child = 2 * at + 1) < *waiting; at = child) {
    child += child + 1 < *waiting && sooner(g, g->queue[child + 1], g->queue[child]);
    if (sooner(g, last, g->queue[child])) break;
    g->queue[at] = g->queue[child];
  }
  g->queue[at] = last;
  return first;
}

// Moves the left child's rows to the front, keeps both sides in order, and returns where they meet.
static int32_t partition(const Grower *g, const Node *node) {
  const uint8_t *column = g->by_column + node->feature * g->height;
  int32_t *rows = g->rows, *spare = g->spare_rows, middle = node->begin, moved = 0;
  int last = node->bin, also = node->missing_left ? MISSING : 0;
  bool by_set = g->is_categorical[node->feature];
  for (int64_t i = node->begin, end = node->end; i < end; i++) {
    int32_t row = rows[i], bin = column[row];
    int32_t left = by_set ? has(node->left_set, bin) : (bin <= last) | (bin == also);
    rows[middle] = spare[moved] = row;
    middle += left, moved += !left;
  }
  memcpy(rows + middle, spare, moved * sizeof *rows);
  return middle;
}

static void sum_rows(const Grower *g, int64_t id) {
  double *total = memset(g->totals + id * g->width, 0, g->width * sizeof(double));
  Cell sums = {0};
  for (int64_t i = g->nodes[id].begin; i < g->nodes[id].end; i++) {
    if (g->labels) add_row(g, total, g->rows[i]);
    else sums += (Cell){g->stats[g->rows[i]][1], 1, g->stats[g->rows[i]][0], 0};
  }
  if (!g->labels) *(Cell *)total = sums;
}

static Node leaf(int32_t begin, int32_t end, int32_t depth) {
  return (Node){.feature = -1, .begin = begin, .end = end, .depth = depth, .slot = -1};
}

// Returns the number of nodes. Those with `left` at zero are the leaves.
int64_t grow(Grower *g) {
  int64_t count = 1, waiting = 0;
  g->nodes[0] = leaf(0, g->row_count, 0);
  if (g->row_count >= MANY_ROWS) g->nodes[0].slot = take_slot(g);
  sum_rows(g, 0);
  find_split(g, 0, 0);
  offer(g, &waiting, 0);
  while (waiting) {
    int32_t id = next_node(g, &waiting);
    Node *parent = g->nodes + id;
    int32_t middle = partition(g, parent), left = parent->left = count;
    g->nodes[count++] = leaf(parent->begin, middle, parent->depth + 1);
    g->nodes[count++] = leaf(middle, parent->end, parent->depth + 1);
    int32_t small = left + (middle - parent->begin > parent->end - middle), large = 2 * left + 1 - small;
    sum_rows(g, small);
    for (int64_t k = 0; k < g->width; k++)
      g->totals[large * g->width + k] = g->totals[id * g->width + k] - g->totals[small * g->width + k];
    if (count >= 2 * g->max_leaves - 1) break;

    if (parent->slot >= 0 && may_split(g, large) && (g->nodes[small].slot = take_slot(g)) >= 0) {
      g->nodes[large].slot = parent->slot;
      parent->slot = -1;
    }
    return_slot(g, parent);
    find_split(g, small, 0);
    find_split(g, large, g->nodes[large].slot < 0 ? 0 : histogram(g, g->nodes[small].slot));
    offer(g, &waiting, left);
    offer(g, &waiting, left + 1);
  }
  return count;
}
