// The loop that runs a program's steps on the pool.

#define MOST_BUFFERS 64
#define PAUSE_SECONDS 1.0

// A table is this header, then its steps. A run begins at `first` of them, which is `start` words in.
typedef struct {
  int64_t steps, threads, scratch_bytes, first, start;
} Table;

// A step is this header, then (array, byte offset) for each buffer, then the sizes. The epilogue's come last.
typedef struct {
  int64_t task, epilogue, tasks, grain, buffers, epilogue_buffers, sizes, epilogue_sizes, streams;
} Step;

// A step that steers a loop has one of these for a task. It may jump so many steps and words from its end.
enum { COUNT_FROM_ZERO, COUNT_ON, JUMP_UNLESS, JUMP_IF };
typedef struct {
  int64_t kind, array, offset, rounds, steps, words;
} Jump;

INLINE bool is_taken(const Jump *jump, char *cell) {
  if (jump->kind == COUNT_FROM_ZERO) return *(int64_t *)cell = 0;
  if (jump->kind == COUNT_ON) return ++*(int64_t *)cell < jump->rounds;
  return (*cell != 0) == (jump->kind == JUMP_IF);
}

// Python hands over one tuple of NumPy arrays, which costs less than any list of addresses that it could make.
// The first is the table. The second is the workspace: room for an error, each thread's scratch, what they share.
static char *memory_of(const char *arrays, int64_t number) {
  const char *array = ((char *const *)(arrays + TUPLE_ITEMS))[number];
  return *(char *const *)(array + ARRAY_DATA);
}

// Stops at the first step that finds a bad index. `seconds`, if given, adds up each step's time.
// A long loop returns PAUSED now and then, so that Python can see a Ctrl-C, and leaves where it was beside the error.
enum { PAUSED = -1 };
int64_t froog_time(const char *arrays, double *seconds) {
  const Table *table = (const Table *)memory_of(arrays, 0);
  const int64_t *code = (const int64_t *)(table + 1) + table->start;
  int64_t *error = (int64_t *)memory_of(arrays, 1);
  char *scratch = (char *)error + ERROR_BYTES, *shared = scratch + table->threads * table->scratch_bytes;
  double pause = 0;
  error[0] = 0;
  for (int64_t number = table->first, jumps = 0; number < table->steps && !error[0]; number++) {
    if (*code <= JUMP_IF) {
      const Jump *jump = (const Jump *)code;
      code += sizeof(Jump) / sizeof(int64_t);
      if (!is_taken(jump, memory_of(arrays, jump->array) + jump->offset)) continue;
      number += jump->steps, code += jump->words;
      if (++jumps % 64) continue;
      if (pause == 0) pause = now() + PAUSE_SECONDS;
      if (now() < pause) continue;
      error[1] = number + 1, error[2] = code - (const int64_t *)(table + 1);
      return PAUSED;
    }
    const Step *step = (const Step *)code;
    code += sizeof(Step) / sizeof(int64_t);
    void *buffers[MOST_BUFFERS];
    for (int64_t i = 0; i < step->buffers + step->epilogue_buffers; i++, code += 2)
      buffers[i] = memory_of(arrays, code[0]) + code[1];
    Job job = {buffers, code, error, shared,
               (Epilogue *)step->epilogue, buffers + step->buffers, code + step->sizes, step->streams};
    code += step->sizes + step->epilogue_sizes;
    double start = seconds ? now() : 0;
    Task *task = (Task *)step->task;
    if (step->tasks < 2 * step->grain) task(&job, 0, step->tasks, scratch);
    else froog_parallel(task, &job, step->tasks, step->grain, table->threads, scratch, table->scratch_bytes);
    if (seconds) seconds[number] += now() - start;
  }
  return error[0];
}

int64_t froog_run(const char *arrays) { return froog_time(arrays, 0); }

const int64_t froog_vector_bytes = VECTOR_BYTES, froog_tile_vectors = TILE_VECTORS;
