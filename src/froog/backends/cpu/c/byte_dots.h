// Sums of products of bytes, in each processor's own instructions. A lane of a vector belongs to one row of a
// matrix, and holds four of its codes, of BITS bits each. x86's instructions are written as assembly, since
// its header of intrinsics takes longer to compile than these kernels.

#if defined(__AVX512BW__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define VECTOR(type) __attribute__((vector_size(LANES * sizeof(type)), aligned(sizeof(type)), may_alias))
typedef uint32_t Words VECTOR(uint32_t);
typedef int32_t Integers VECTOR(int32_t);
typedef float Floats VECTOR(float);
typedef uint16_t Halves VECTOR(uint16_t);
typedef int32_t Quad __attribute__((may_alias));

// Each version has `widened`, which gives the float16 numbers in the low halves of words, and `dots`, which adds to
// `sums` the products of `count` vectors of codes with as many quads of signed bytes.

#if defined(__AVX2__) && defined(__F16C__)
#define SIGNED_CODES false

INLINE Floats widened(Words words) {
  Floats floats;
  __asm__("vcvtph2ps %1, %0" : "=v"(floats) : "v"(__builtin_convertvector(words, Halves)));
  return floats;
}

#if LANES == 16 && defined(__AVX512VNNI__) || LANES == 8 && defined(__AVXVNNI__)
INLINE Integers dots(Integers sums, const Words *codes, const Quad *x, const int count) {
#pragma GCC unroll 8
  for (int i = 0; i < count; i++) {
    const Integers quad = (Integers){0} + x[i];
#if LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes[i]), "v"(quad));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes[i]), "x"(quad));
#endif
  }
  return sums;
}

#else
typedef int16_t Pairs VECTOR(int32_t);

// Products are summed in 16 bits for as long as codes of `bits` bits cannot overflow them.
INLINE Integers short_dots(const Words *codes, const int shift, const int bits, const Quad *x, const int count) {
  const int run = MIN(count, 128 >> bits);
  Integers sums = {0};
#pragma GCC unroll 4
  for (int first = 0; first < count; first += run) {
    Pairs pairs = {0}, products;
#pragma GCC unroll 8
    for (int i = first; i < first + run; i++) {
      Words part = codes[i];
      if (bits < BITS) part = part >> shift & 0x0F0F0F0F;
      __asm__("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(part), "v"((Integers){0} + x[i]));
      pairs += products;
    }
    Integers total;
    __asm__("vpmaddwd %2, %1, %0" : "=v"(total) : "v"(pairs), "v"((Pairs){0} + (int16_t)(1 << shift)));
    sums += total;
  }
  return sums;
}

INLINE Integers dots(Integers sums, const Words *codes, const Quad *x, const int count) {
  if (BITS < 8) return sums + short_dots(codes, 0, BITS, x, count);
  return sums + short_dots(codes, 0, 4, x, count) + short_dots(codes, 4, 4, x, count);
}
#endif

#elif defined(__aarch64__)
#include <arm_neon.h>
#define SIGNED_CODES (BITS == 8)  // both factors are signed here

INLINE Floats widened(Words words) { return (Floats)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words))); }

#if defined(__ARM_FEATURE_DOTPROD)
INLINE Integers dots(Integers sums, const Words *codes, const Quad *x, const int count) {
  int32x4_t total = (int32x4_t)sums;
#pragma GCC unroll 2
  for (int i = 0; i < count; i += 4) {
    const int8x16_t quads = vld1q_s8((const int8_t *)(x + i));
    total = vdotq_laneq_s32(total, (int8x16_t)codes[i], quads, 0);
    total = vdotq_laneq_s32(total, (int8x16_t)codes[i + 1], quads, 1);
    total = vdotq_laneq_s32(total, (int8x16_t)codes[i + 2], quads, 2);
    total = vdotq_laneq_s32(total, (int8x16_t)codes[i + 3], quads, 3);
  }
  return (Integers)total;
}

#else
INLINE Integers dots(Integers sums, const Words *codes, const Quad *x, const int count) {
  int32x4_t low = vdupq_n_s32(0), high = low;  // two sums for each of two rows
#pragma GCC unroll 4
  for (int i = 0; i < count; i += 2) {  // 16 bits hold two products
    const int8x16_t a = (int8x16_t)codes[i], b = (int8x16_t)codes[i + 1];
    const int8x16_t p = (int8x16_t)vdupq_n_s32(x[i]), q = (int8x16_t)vdupq_n_s32(x[i + 1]);
    low = vpadalq_s16(low, vmlal_s8(vmull_s8(vget_low_s8(a), vget_low_s8(p)), vget_low_s8(b), vget_low_s8(q)));
    high = vpadalq_s16(high, vmlal_high_s8(vmull_high_s8(a, p), b, q));
  }
  return sums + (Integers)vpaddq_s32(low, high);
}
#endif

#else
#define SIGNED_CODES false

INLINE Floats widened(Words words) {
  const Words infinite = (Words)((words & 0x7C00) == 0x7C00) & 0x7F800000;
  return (Floats)((words & 0x8000) << 16 | (words & 0x7FFF) << 13 | infinite) * 0x1p112f;
}

// In floats, which hold these sums exactly, and which every vector unit can multiply.
INLINE Integers dots(Integers sums, const Words *codes, const Quad *x, const int count) {
  Floats total = {0};
  for (int i = 0; i < count; i++)
#pragma GCC unroll 4
    for (int byte = 0; byte < 4; byte++)
      total += __builtin_convertvector((Integers)(codes[i] >> 8 * byte & 255), Floats) * (float)(int8_t)(x[i] >> 8 * byte);
  return sums + __builtin_convertvector(total, Integers);
}
#endif
