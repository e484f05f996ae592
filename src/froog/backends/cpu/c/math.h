// What generated kernels call. There are no branches or library calls in the float32 functions, so that
// loops over them vectorise. They are within a few units in the last place, and respect NaN and infinity.

INLINE float bits_to_float32(uint32_t bits) { float x; __builtin_memcpy(&x, &bits, 4); return x; }
INLINE double bits_to_float64(uint64_t bits) { double x; __builtin_memcpy(&x, &bits, 8); return x; }
INLINE uint32_t float32_to_bits(float x) { uint32_t bits; __builtin_memcpy(&bits, &x, 4); return bits; }
INLINE uint64_t float64_to_bits(double x) { uint64_t bits; __builtin_memcpy(&bits, &x, 8); return bits; }

// Choosing by bits. Compilers turn chains of `?:` into branches, and then fail to vectorise them.
#define BLEND(type) \
  INLINE type blend_##type(bool first, type a, type b) { return b ^ ((a ^ b) & -(type)first); }
BLEND(int8_t) BLEND(int16_t) BLEND(int32_t) BLEND(int64_t) BLEND(uint8_t) BLEND(uint16_t) BLEND(uint32_t) BLEND(uint64_t)
INLINE bool blend_bool(bool first, bool a, bool b) { return (first & a) | (!first & b); }
INLINE float blend_float(bool first, float a, float b) {
  return bits_to_float32(blend_uint32_t(first, float32_to_bits(a), float32_to_bits(b)));
}
INLINE double blend_double(bool first, double a, double b) {
  return bits_to_float64(blend_uint64_t(first, float64_to_bits(a), float64_to_bits(b)));
}

INLINE float from_bfloat16(uint16_t bits) { return bits_to_float32((uint32_t)bits << 16); }

INLINE uint16_t to_bfloat16(float x) {
  uint32_t bits = float32_to_bits(x);
  return (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // ties go to even
}

INLINE float from_float16(uint16_t half) {
  uint32_t rest = half & 0x7fff, sign = (uint32_t)(half & 0x8000) << 16;
  uint32_t normal = (rest << 13) + (rest >= 0x7c00 ? 224u << 23 : 112u << 23);
  return bits_to_float32(sign | (rest < 0x400 ? float32_to_bits((float)(int32_t)rest * 0x1p-24f) : normal));
}

INLINE uint16_t to_float16(float x) {
  uint32_t rest = float32_to_bits(x) & 0x7fffffff, sign = float32_to_bits(x) >> 16 & 0x8000;
  uint32_t normal = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  uint32_t tiny = float32_to_bits(__builtin_fabsf(x) + 0.5f) - float32_to_bits(0.5f);  // the sum rounds it
  return sign | (rest > 0x7f800000 ? 0x7e00 : rest >= 143u << 23 ? 0x7c00 : rest < 113u << 23 ? tiny : normal);
}

// The compiler may not fuse on its own: a value that is computed in two kernels must have the same bits.
#if defined(__FMA__) || defined(__aarch64__)
#define FMA(a, b, c) __builtin_fmaf(a, b, c)
#define FMA64(a, b, c) __builtin_fma(a, b, c)
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#define FMA64 FMA
#endif

#define LN2_HIGH 0x1.62e4p-1f  // few enough bits that its multiples are exact
#define LN2_LOW 0x1.7f7d1cp-20f

// (exp(r) - 1) / r for |r| <= ln(2) / 2: a minimax fit, summed in pairs so that little waits on little.
INLINE float exp_series(float r) {
  float square = r * r, low = FMA(r, 0x1.fffffep-2f, 1.0f);
  float middle = FMA(r, 0x1.555674p-5f, 0x1.5554b0p-3f), high = FMA(r, 0x1.6bec00p-10f, 0x1.12279cp-7f);
  return FMA(FMA(high, square, middle), square, low);
}

INLINE float exp_float32(float x) {
  float safe = blend_float(x > 89.0f, 89.0f, x);
  float shifted = FMA(safe, 0x1.715476p0f, 0x1.8p23f + 254);  // rounds x / ln(2) into the low bits
  float n = shifted - (0x1.8p23f + 254), r = FMA(n, -LN2_LOW, FMA(n, -LN2_HIGH, safe));
  // 2^n is applied in two halves, since at the ends of the range it is no float itself.
  uint32_t both = float32_to_bits(shifted), half = both >> 1;
  float first = bits_to_float32(half << 23), second = bits_to_float32((both - half) << 23);
  return blend_float(x < -104.0f, 0.0f, FMA(exp_series(r), r, 1.0f) * first * second);
}

// 0.5 / (0.5 + exp(-x) / 2). Outside [-88.7, 28.7] that is 0 or 1, and inside it 2^(n - 1) is one normal float.
INLINE float sigmoid_float32(float x) {
  float shifted = FMA(x, -0x1.715476p0f, 0x1.8p23f + 126), r = FMA(shifted - (0x1.8p23f + 126), -0x1.62e43p-1f, -x);
  float middle = FMA(r, 0x1.555a7p-3f, 0x1.fffdc2p-2f), high = FMA(r, 0x1.0fa784p-7f, 0x1.573b4ap-5f);
  float series = FMA(FMA(high, r * r, middle), r * r, FMA(r, 0x1.fffff6p-1f, 1.0f));
  float result = 0.5f / FMA(series, bits_to_float32(float32_to_bits(shifted) << 23), 0.5f);
  return blend_float(__builtin_fabsf(x + 30.0f) > 58.722836f, blend_float(x > 0.0f, 1.0f, 0.0f), result);
}

INLINE double exp_float64(double x) {
  double safe = blend_double(x > 710.0, 710.0, x), shifted = FMA64(safe, 0x1.71547652b82fep0, 0x1.8p52 + 2046);
  double n = shifted - (0x1.8p52 + 2046), r = FMA64(n, -0x1.a39ef35793c76p-33, FMA64(n, -0x1.62e42feep-1, safe));
  double square = r * r;  // Taylor's series, with its odd and even terms apart
  double odd = FMA64(FMA64(1.0 / 6227020800, square, 1.0 / 39916800), square, 1.0 / 362880);
  double even = FMA64(FMA64(1.0 / 479001600, square, 1.0 / 3628800), square, 1.0 / 40320);
  odd = FMA64(FMA64(FMA64(odd, square, 1.0 / 5040), square, 1.0 / 120), square, 1.0 / 6);
  even = FMA64(FMA64(FMA64(even, square, 1.0 / 720), square, 1.0 / 24), square, 0.5);
  uint64_t both = float64_to_bits(shifted), half = both >> 1;
  double result = (1.0 + FMA64(square, FMA64(r, odd, even), r)) * bits_to_float64(half << 52);
  return blend_double(x < -746.0, 0.0, result * bits_to_float64((both - half) << 52));
}

INLINE float expm1_float32(float x) {
  float small = exp_series(x) * x, large = exp_float32(x) - 1.0f;
  return blend_float(__builtin_fabsf(x) < 0.34f, small, large);
}

INLINE float log_float32(float x) {
  uint32_t bits = float32_to_bits(x < 0x1p-126f ? x * 0x1p23f : x);
  int32_t power = (int32_t)(bits - 0x3f3504f3) >> 23;  // leaves a factor between sqrt(1/2) and sqrt(2)
  float factor = bits_to_float32(bits - ((uint32_t)power << 23));
  float n = (float)power - (x < 0x1p-126f ? 23.0f : 0.0f);
  float s = (factor - 1.0f) / (factor + 1.0f), t = s * s;  // log(factor) = 2 atanh(s)
  float p = FMA(FMA(FMA(t, 2.0f / 9, 2.0f / 7), t, 2.0f / 5), t, 2.0f / 3);
  float result = FMA(n, LN2_HIGH, FMA(s, 2.0f, FMA(p * t, s, n * LN2_LOW)));
  result = x < __builtin_inff() ? result : x;
  return x < 0.0f ? __builtin_nanf("") : x == 0.0f ? -__builtin_inff() : result;
}

INLINE float log1p_float32(float x) {
  float sum = 1.0f + x, ratio = x / (sum - 1.0f);  // corrects for the rounding of the sum
  float result = log_float32(sum) * (sum < 0x1p24f ? ratio : 1.0f);
  return sum == 1.0f ? x : result;
}

INLINE float tanh_float32(float x) {
  float size = __builtin_fabsf(x), grown = expm1_float32(2.0f * blend_float(size > 10.0f, 10.0f, size));
  return __builtin_copysignf(grown / (grown + 2.0f), x);
}

INLINE double fraction(double x) { return x - __builtin_rint(x); }

// |x| / 2 pi, less whole turns. The factor comes in pieces whose products are exact, so no x is too large.
INLINE double turns_in(float x) {
  double size = __builtin_fabsf(x);
  double high = fraction(size * 0x1.45f306dp-3) + fraction(size * 0x1.9391054p-32);
  double middle = fraction(size * 0x1.4fe13abp-61) + fraction(size * 0x1.d1f534dp-90);
  return (high + middle) + FMA64(size, 0x1.5993c439041fep-150, fraction(size * 0x1.b81b6c5p-119));
}

// A minimax fit of sin(pi r), for the distance r to the nearest half turn. Odd half turns change the sign.
INLINE float sin_of_turns(double turns) {
  double halves = __builtin_rint(2 * turns);
  float r = (float)(2 * turns - halves), s = r * r;
  float series = FMA(FMA(FMA(s, 0x1.3daff6p-4f, -0x1.324cccp-1f), s, 0x1.4668bp+1f), s, -0x1.4abbc2p+2f);
  float sine = FMA(r, 0x1.921fb6p+1f, r * FMA(series, s, -0x1.777a5cp-24f));
  return bits_to_float32(float32_to_bits(sine) ^ float32_to_bits((float)halves + 0x1.8p23f) << 31);
}

INLINE float sin_float32(float x) {
  return blend_float(__builtin_fabsf(x) < 0x1p-12f, x, __builtin_copysignf(1.0f, x) * sin_of_turns(turns_in(x)));
}

INLINE float cos_float32(float x) { return sin_of_turns(turns_in(x) + 0.25); }

// A minimax ratio of polynomials, as far as erf(x) differs from 1.
INLINE float erf_float32(float x) {
  float s = x * x;
  float p = FMA(FMA(FMA(s, 0x1.1211c2p-19f, 0x1.2aa402p-12f), s, 0x1.ef63b2p-9f), s, 0x1.b074acp-5f);
  float q = FMA(FMA(FMA(s, 0x1.3eccf2p-15f, 0x1.317296p-10f), s, 0x1.eb6e24p-7f), s, 0x1.d3fed6p-4f);
  float ratio = x * FMA(FMA(p, s, 0x1.86b8a6p-3f), s, 0x1.20dd74p+0f) / FMA(FMA(q, s, 0x1.013bb8p-1f), s, 1.0f);
  return blend_float((s > 15.4f) | (__builtin_fabsf(ratio) > 1.0f), __builtin_copysignf(1.0f, x), ratio);
}

INLINE int64_t check_index(int64_t value, int64_t size, bool wraps, int64_t *error) {
  int64_t index = wraps && value < 0 ? value + size : value;
  if (index >= 0 && index < size) return index;
  if (!__atomic_exchange_n(error, 1, __ATOMIC_RELAXED)) error[1] = value, error[2] = size, error[3] = wraps;
  return 0;
}
