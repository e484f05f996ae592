// Written by froog $version. The header says how to build and call it.
// In order: settings for the compiler, the kernels, a plan for each kind of processor, the weights, the function.
#if !defined(__GNUC__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this file needs GCC or Clang, and a little-endian processor"
#endif
#if __FINITE_MATH_ONLY__ || defined(__FAST_MATH__)
#error "these kernels rely on exact rounding and on infinities: build them without -ffast-math and -Ofast"
#endif
#define FROOG_THREADS $threads
#if FROOG_THREADS > 1 && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

// Kernels share one signature and GNU C's vectors, and only some of them are used.
#pragma GCC diagnostic ignored "-Wpedantic"
#pragma GCC diagnostic ignored "-Woverlength-strings"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wpsabi"

#ifdef __clang__
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wbitwise-instead-of-logical"
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang fp contract(off)
#ifdef __AVX512F__
#define FROOG_SIMD _Pragma("clang loop vectorize(assume_safety) vectorize_width(16)")
#else
#define FROOG_SIMD _Pragma("clang loop vectorize(assume_safety)")
#endif
#define FROOG_ALLOW_FUSED_SUMS _Pragma("clang fp contract(fast)")
#define FROOG_VECTORISED_BY_HAND
#else
#pragma GCC diagnostic ignored "-Wbool-compare"
#pragma GCC diagnostic ignored "-Wint-in-bool-context"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#ifdef __OPTIMIZE__
#pragma GCC optimize("O2")  // more only takes longer
#endif
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "wrapv", "no-trapping-math", "no-math-errno")
#pragma GCC optimize("fp-contract=off")
#ifdef __AVX512F__
#pragma GCC target("prefer-vector-width=512")
#endif
#define FROOG_SIMD _Pragma("GCC ivdep")
#define FROOG_ALLOW_FUSED_SUMS _Pragma("GCC optimize(\"fp-contract=fast\")")
#define FROOG_VECTORISED_BY_HAND _Pragma("GCC optimize(\"no-tree-vectorize\")")
#endif

#if defined(__clang__) && defined(__AVX512F__)  // or it would split each vector in two
#pragma clang attribute push(__attribute__((min_vector_width(512))), apply_to = function)
#endif
$kernels
#if defined(__clang__) && defined(__AVX512F__)
#pragma clang attribute pop
#endif

typedef struct {
  Task *task;
  Epilogue *epilogue;
  int64_t tasks, grain, streams, buffers, epilogue_buffers, sizes;
  const int64_t *words;  // (memory, byte offset) for each buffer, then the sizes. The epilogue's come last.
} froog_step;

typedef struct {
  int64_t *error;
  char *scratch, *shared;
  int64_t scratch_bytes;
} froog_work;

__attribute__((noinline)) static int froog_run(const froog_step *step, int64_t count, char *const *memory,
                                               const froog_work *work) {
  for (work->error[0] = 0; count-- && !work->error[0]; step++) {
    void *buffers[64];
    const int64_t *words = step->words;
    for (int64_t i = 0; i < step->buffers + step->epilogue_buffers; i++, words += 2)
      buffers[i] = memory[words[0]] + words[1];
    const Job job = {buffers, words, work->error, work->shared,
                     step->epilogue, buffers + step->buffers, words + step->sizes, step->streams};
#if FROOG_THREADS > 1
    froog_parallel(step->task, &job, step->tasks, step->grain, FROOG_THREADS, work->scratch, work->scratch_bytes);
#else
    step->task(&job, 0, step->tasks, work->scratch);
#endif
  }
  return work->error[0] != 0;
}

$plans
__attribute__((aligned(64))) static const char froog_weights[$size] = ""
@weights;

int $name($parameters);
int $name($parameters) {
  __attribute__((aligned(256))) static char arena[FROOG_ARENA_BYTES + 1],
      scratch[(int64_t)FROOG_THREADS * FROOG_SCRATCH_BYTES + 1], shared[FROOG_SHARED_BYTES + 1];
  static int64_t error[$error_bytes / sizeof(int64_t)];
  static bool is_busy, is_prepared;
  char *const memory[] = {arena, (char *)froog_weights$arguments};
  const froog_work work = {error, scratch, shared, FROOG_SCRATCH_BYTES};
  if ($missing) return 2;
  while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE)) continue;
  is_prepared = is_prepared || !froog_prepare(memory, &work);
  const int status = is_prepared ? froog_compute(memory, &work) : 1;
  __atomic_clear(&is_busy, __ATOMIC_RELEASE);
  return status;
}
