// What every CPU kernel has in common. A kernel is a function that does some of its numbered tasks.
#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

// A tile's 6 x TILE_VECTORS sums must leave a few of the 16 or 32 vector registers free.
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

// Finishes a block of a product's result: `rows` x `columns` cells from (row, column), `pitch` apart.
typedef void Epilogue(void *const *buffers, const int64_t *sizes, const void *block, int64_t pitch,
                      int64_t row, int64_t rows, int64_t column, int64_t columns);

typedef struct {
  void *const *buffers;
  const int64_t *sizes;
  int64_t *error;  // {failed, value, size, wraps}, set by a bad index
  void *shared;    // working memory that carries over from one kernel to the next
  Epilogue *epilogue;
  void *const *epilogue_buffers;
  const int64_t *epilogue_sizes;
  int64_t streams;  // a bit for each of the epilogue's buffers that is laid out like the result
} Job;

typedef void Task(const Job *job, int64_t begin, int64_t end, void *scratch);
