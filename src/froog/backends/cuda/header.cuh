// What generated kernels may call. It includes nothing: NVIDIA's headers take longer to compile than a kernel.
#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#endif
#define INLINE static __device__ __forceinline__

INLINE float bits_to_float32(uint32_t x) { return __uint_as_float(x); }
INLINE uint32_t float32_to_bits(float x) { return __float_as_uint(x); }
INLINE double bits_to_float64(uint64_t x) { return __longlong_as_double(x); }
INLINE uint64_t float64_to_bits(double x) { return __double_as_longlong(x); }

#ifdef __CUDA_ARCH__
INLINE float from_float16(uint16_t x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}
INLINE uint16_t to_float16(float x) {
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}
// A quarter of the instructions, for a relative error of about 1e-7 * (2 + |x|).
INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float quick_exp(float x) { return quick_exp2(x * 1.442695041f); }
INLINE float quick_sigmoid(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(quick_exp(-x) + 1.0f));
  return x;
}
#endif

// (1 + erf(x)) / 2 within 2e-7, in half the instructions. The polynomial is a fit to the logarithm of its tail.
INLINE float quick_gate(float x) {
  const float terms[] = {2.2992639e-4f, -8.0803374e-4f, -1.839928e-3f, 2.9126355e-2f,
                         -0.14884552f,  -0.9183481f,    -1.6279126f,   -1.0f};
  float power = -1.8990746e-5f;
#pragma unroll
  for (int at = 0; at < 8; at++) power = fmaf(power, fabsf(x), terms[at]);
  const float tail = quick_exp2(power);
  return x < 0 ? tail : 1 - tail;
}

// Every generated kernel begins with this. It is always true, but the compiler cannot know that, and so cannot
// move the reading of a `__restrict__` buffer ahead of the wait.
INLINE bool wait_for_earlier_kernel() {
  uint64_t time = 0;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; mov.u64 %0, %%clock64;" : "=l"(time) : : "memory");
#endif
  return time != ~0ull;
}

// The same number, but the compiler does not know it.
INLINE uint32_t disguised(uint32_t x) {
  asm("" : "+r"(x));
  return x;
}

#if __CUDA_ARCH__ >= 800
INLINE float max_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float min_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
INLINE float max_or_nan(float a, float b) { return a < b || b != b ? b : a; }
INLINE float min_or_nan(float a, float b) { return b < a || b != b ? b : a; }
#endif

// A bfloat16 is the upper half of a float.
INLINE float round_bfloat16(float x) {
  uint32_t bits = float32_to_bits(x);
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
#else
  bits = x != x ? 0x7fff0000u : (bits + 0x7fffu + (bits >> 16 & 1)) & 0xffff0000u;
#endif
  return bits_to_float32(bits);
}
INLINE float from_bfloat16(uint16_t x) { return bits_to_float32((uint32_t)x << 16); }
INLINE uint16_t to_bfloat16(float x) { return float32_to_bits(round_bfloat16(x)) >> 16; }

// Neighbouring cells, moved 16 bytes at a time.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T cell[N];
  __device__ T& operator[](int at) { return cell[at]; }
};
template <int BYTES> struct Word { typedef uint4 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<4> { typedef uint32_t Type; };
template <> struct Word<2> { typedef uint16_t Type; };
template <> struct Word<1> { typedef uint8_t Type; };

template <class T, int N> INLINE void load(Pack<T, N>& pack, const T* from) {
  typedef typename Word<sizeof(pack)>::Type W;
#pragma unroll
  for (int i = 0; i < sizeof(pack) / sizeof(W); i++) ((W*)&pack)[i] = ((const W*)from)[i];
}
template <class T, int N> INLINE void store(T* to, const Pack<T, N>& pack) {
  typedef typename Word<sizeof(pack)>::Type W;
#pragma unroll
  for (int i = 0; i < sizeof(pack) / sizeof(W); i++) ((W*)to)[i] = ((const W*)&pack)[i];
}

// A bad index is left where `Gpu.raise_fault` looks, in one write so that its two halves belong together.
INLINE int64_t check_index(int64_t value, int64_t size, int wraps, int64_t* error) {
  const int64_t index = wraps && value < 0 ? value + size : value;
  if (index >= 0 && index < size) return index;
  if (!error[1]) store(error, Pack<int64_t, 2>{{value, size * 4 + wraps * 2 + 1}});
  return 0;
}

// The arguments of a kernel that stands for several launches, and how a work group finds its own.
template <int N> struct Table { int64_t word[N]; };
INLINE int last_at_most(const int64_t* sorted, int count, int64_t value) {
  int found = 0;
#pragma unroll
  for (; count > 1; count -= count / 2) found += sorted[found + count / 2] <= value ? count / 2 : 0;
  return found;
}

// Four numbers of a tiled product.
template <class T> struct alignas(16) Quad { T x, y, z, w; };
INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }
template <class T> INLINE T multiply_add(T a, T b, T c) { return a * b + c; }
template <class T> INLINE Quad<T> multiply_add(Quad<T> a, Quad<T> b, Quad<T> c) {
  return {multiply_add(a.x, b.x, c.x), multiply_add(a.y, b.y, c.y), multiply_add(a.z, b.z, c.z),
          multiply_add(a.w, b.w, c.w)};
}
