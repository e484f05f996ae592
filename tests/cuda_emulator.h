// Enough of CUDA to run generated kernels on a CPU. The threads of a block are coroutines that take turns.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(8) uint2 { uint32_t x, y; };
struct alignas(16) uint4 { uint32_t x, y, z, w; };
static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_uint(x) __builtin_bit_cast(uint32_t, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(int64_t, x)
#define from_float16(x) ((float)__builtin_bit_cast(_Float16, (uint16_t)(x)))
#define to_float16(x) __builtin_bit_cast(uint16_t, (_Float16)(x))
#define quick_exp expf
#define quick_exp2 exp2f
#define quick_sigmoid(x) (1 / (1 + expf(-(x))))
template <class T> static void atomicAdd(T* cell, T value) { *cell += value; }

extern "C" void cudaGraphSetConditional(unsigned long long node, unsigned value) { *(unsigned*)node = value; }

static ucontext_t scheduler, threads[1024];
static bool waiting[1024], cooperating;
static void (*body)();

static void __syncthreads() {
  waiting[threadIdx.x] = cooperating = true;
  swapcontext(&threads[threadIdx.x], &scheduler);
}

template <class T> static T __shfl_xor_sync(unsigned, T value, int mask) {
  static T values[1024];
  values[threadIdx.x] = value;
  __syncthreads();
  value = values[threadIdx.x ^ mask];
  __syncthreads();
  return value;
}

// What tensor_cores.cuh does with instructions of its own.
static uint32_t in_panels(uint32_t first, int row, int chunk);
static float round_bfloat16(float x);
static char panel_memory[227 << 10];
static uint32_t first_panel() { return 0; }
static void start_copy(uint32_t to, const void* from, bool exists) {
  exists ? memcpy(panel_memory + to, from, 16) : memset(panel_memory + to, 0, 16);
}
#define finish_copies __syncthreads

template <bool BRAIN> static uint32_t pair_of(float low, float high) {
  auto bits = [](float x) { return BRAIN ? __float_as_uint(round_bfloat16(x)) >> 16 : to_float16(x); };
  return bits(low) | (uint32_t)bits(high) << 16;
}

template <bool BRAIN> struct Warpgroups {
  static float cell(uint32_t first, int row, int column) {
    uint16_t bits = ((uint16_t*)(panel_memory + in_panels(first, row, column / 8)))[column % 8];
    return BRAIN ? __uint_as_float((uint32_t)bits << 16) : from_float16(bits);
  }
  static int row_of(int at) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + at / 2 % 2 * 8; }
  static int column_of(int at) { return at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2; }

  template <int STEPS> static void start_dots(float* result, uint32_t own, uint32_t other) {
    for (int at = 0; at < 32; at++) {
      result[at] = 0;
      for (int k = 0; k < 16 * STEPS; k++) result[at] += cell(own, row_of(at) % 64, k) * cell(other, column_of(at), k);
    }
  }
  template <int PANELS> static void start_product(float* total, const float* weights, uint32_t other) {
    static float whole[128][64];
    for (int at = 0; at < 32; at++) whole[row_of(at)][column_of(at)] = weights[at];
    __syncthreads();
    for (int at = 0; at < 32 * PANELS; at++)
      for (int k = 0; k < 64; k++) total[at] += whole[row_of(at)][k] * cell(other, k, column_of(at));
    __syncthreads();
  }
  static void finish(float*) {}
};

static void run_block() {
  static char* stacks = (char*)malloc(1024 << 16);
  cooperating = false;
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
    if (threadIdx.x && !cooperating) {  // the first thread met no barrier, so none will
      body();
      continue;
    }
    ucontext_t& thread = threads[threadIdx.x];
    getcontext(&thread);
    thread.uc_stack = {stacks + (threadIdx.x << 16), 0, 1 << 16};
    thread.uc_link = &scheduler;
    makecontext(&thread, body, 0);
    swapcontext(&scheduler, &thread);
  }
  while (waiting[0])
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
      if (!waiting[threadIdx.x]) abort();  // it skipped a barrier
      waiting[threadIdx.x] = false;
      swapcontext(&scheduler, &threads[threadIdx.x]);
    }
}

// Without `table`, it only counts the kernel's arguments, and puts the bytes of each into `sizes`.
template <class... Arguments> static int launch(void (*kernel)(Arguments...), int* sizes, void** table) {
  static void (*current)(Arguments...);
  static void** values;
  struct Call { Call(Arguments... arguments) { current(arguments...); } };
  if (!table) return ((*sizes++ = sizeof(Arguments)), ...), sizeof...(Arguments);
  current = kernel, values = table;
  body = [] { void** next = values; Call{*(Arguments*)*next++...}; };
  gridDim = {(unsigned)sizes[0], (unsigned)sizes[1], 1}, blockDim = {(unsigned)sizes[3], 1, 1};
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
  return 0;
}
