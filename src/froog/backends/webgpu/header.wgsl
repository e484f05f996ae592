// What WGSL lacks, or has only with too few digits or for too few arguments. A kernel gets those that it calls.

fn from_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits);
}

// x itself, but the compiler cannot tell.
fn disguised(x: f32, zero: u32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) | zero);
}

fn is_nan(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
  return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

fn with_sign(size: f32, source: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(size) & 0x7fffffffu) | (bitcast<u32>(source) & 0x80000000u));
}

// Not i64(x), which Mesa 22 compares wrongly with constants.
fn extend_sign(x: i32) -> u64 {
  return u64(bitcast<u32>(x)) | (u64(bitcast<u32>(x >> 31u)) << 32u);
}

// wgpu turns `/` and `%` of 64-bit integers into code that Metal refuses. This is long division, bit by bit.
fn quotient_u64(a: u64, b: u64) -> u64 {
  if (((a | b) >> 32u) == u64(0)) { return u64(u32(a) / u32(b)); }
  var left = a;
  var quotient = u64(0);
  for (var bit = 63; bit >= 0; bit--) {
    if ((left >> u32(bit)) >= b) {
      left -= b << u32(bit);
      quotient |= u64(1) << u32(bit);
    }
  }
  return quotient;
}

fn quotient_i64(a: i64, b: i64) -> i64 {
  let a_sign = bitcast<u64>(a >> 63u);  // all ones if it is negative
  let b_sign = bitcast<u64>(b >> 63u);
  let size = quotient_u64((bitcast<u64>(a) ^ a_sign) - a_sign, (bitcast<u64>(b) ^ b_sign) - b_sign);
  return bitcast<i64>((size ^ a_sign ^ b_sign) - (a_sign ^ b_sign));
}

// 16-bit floats. Rounding is to the nearest, and to even in a tie.

fn round_float16(x: f32) -> f32 {
  let bits = bitcast<u32>(x) & 0x7fffffffu;
  var size = bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
  if (bits < 0x38800000u) { size = round(abs(x) * 16777216.0) * 0x1p-24f; }
  if (bits >= 0x477ff000u) { size = from_bits(0x7f800000u); }
  return select(with_sign(size, x), x, is_nan(x));
}

fn round_bfloat16(x: f32) -> f32 {
  let bits = bitcast<u32>(x);
  return bitcast<f32>(select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan(x)) & 0xffff0000u);
}

fn float16_bits(x: f32) -> u32 {
  return pack2x16float(vec2(x, 0.0));
}

fn from_float16_bits(bits: u32) -> f32 {
  return unpack2x16float(bits).x;
}

fn bfloat16_bits(x: f32) -> u32 {
  return bitcast<u32>(x) >> 16u;
}

fn from_bfloat16_bits(bits: u32) -> f32 {
  return bitcast<f32>(bits << 16u);
}

// Logarithms and powers

// log(1 + x) as 2 atanh(x / (2 + x)), for x from -0.5 to 1, where the hardware's log loses its digits.
fn log_near_one(x: f32) -> f32 {
  let s = x / (2.0 + x);
  let z = s * s;
  let tail = 1.0 / 7.0 + z * (1.0 / 9.0 + z * (1.0 / 11.0 + z * (1.0 / 13.0 + z / 15.0)));
  return 2.0 * (s + s * z * (1.0 / 3.0 + z * (0.2 + z * tail)));
}

fn logf(x: f32) -> f32 {
  if (!is_finite(x) | (x <= 0.0)) {
    return select(select(from_bits(0x7fc00000u), x, x > 0.0), from_bits(0xff800000u), x == 0.0);
  }
  return select(log(x), log_near_one(x - 1.0), (x > 0.5) & (x < 2.0));
}

fn log1pf(x: f32) -> f32 {
  if ((x > -0.5) & (x < 1.0)) { return log_near_one(x); }
  return logf(1.0 + x);
}

fn expm1f(x: f32) -> f32 {
  let tail = 1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x / 40320.0));
  return select(exp(x) - 1.0, x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * tail))), abs(x) < 0.5);
}

fn tanhf(x: f32) -> f32 {
  let e = expm1f(2.0 * min(abs(x), 10.0));
  return select(select(with_sign(e / (e + 2.0), x), sign(x), abs(x) > 9.1), x, is_nan(x));
}

fn powf(x: f32, y: f32) -> f32 {
  if ((y == 0.0) | (x == 1.0) | ((x == -1.0) & !is_finite(y) & !is_nan(y))) { return 1.0; }
  if (is_nan(x) | is_nan(y)) { return from_bits(0x7fc00000u); }
  let is_whole = floor(y) == y;
  if (!is_whole & (x < 0.0) & is_finite(x)) { return from_bits(0x7fc00000u); }
  var size = 1.0;
  if ((x == 0.0) | !is_finite(x) | !is_finite(y)) {
    size = select(0.0, from_bits(0x7f800000u), (abs(x) > 1.0) == (y > 0.0));
  } else if (is_whole & (abs(y) < 16.0)) {
    let x2 = x * x;
    let x4 = x2 * x2;
    let uses = (vec4(u32(abs(y))) & vec4(1u, 2u, 4u, 8u)) != vec4(0u);
    let factors = select(vec4(1.0), vec4(abs(x), x2, x4, x4 * x4), uses);
    size = factors.x * factors.y * factors.z * factors.w;
    size = select(size, 1.0 / size, y < 0.0);
  } else {
    size = exp(y * logf(abs(x)));
  }
  return select(size, with_sign(size, x), is_whole & is_finite(y) & (floor(0.5 * y) != 0.5 * y));
}

// Exact: long division, one bit at a time.
fn fmodf(x: f32, y: f32) -> f32 {
  if (!is_finite(x) | is_nan(y) | (y == 0.0)) { return from_bits(0x7fc00000u); }
  var left = abs(x);
  let unit = bitcast<u32>(abs(y));
  for (var shift = i32(bitcast<u32>(left) >> 23u) - i32(unit >> 23u); shift >= 0; shift--) {
    let step = bitcast<f32>(unit + (u32(shift) << 23u));
    if (left >= step) { left -= step; }
  }
  return with_sign(left, x);
}

// Angles

// A number of quarter turns and the angle that is left, from the bits of 1 / (2 pi) that matter for a large x.
fn many_turns(x: f32) -> vec2<f32> {
  var bits = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
  let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
  let first = (bitcast<u32>(x) >> 23u) - 118u;
  let word = first / 32u;
  let window = (vec2(bits[word], bits[word + 1u]) << vec2(first % 32u))
    | ((vec2(bits[word + 1u], bits[word + 2u]) >> vec2(1u)) >> vec2(31u - first % 32u));
  let turn = mantissa * window.x + u32(f32(mantissa) * f32(window.y) * 0x1p-32f);  // in units of 2**-32
  let quarters = (turn + 0x20000000u) >> 30u;
  return vec2(f32(quarters), f32(bitcast<i32>(turn - (quarters << 30u))) * 1.4629180792671596e-9);
}

// sin(x + quarters * pi / 2). Three parts of pi / 2 are subtracted in turn, so that the first two are exact.
fn turned_sin(x: f32, quarters: i32) -> f32 {
  var k = round(x * 0.6366197723675814);
  var r = fma(k, -7.549789954891882e-8, fma(k, -4.837512969970703e-4, fma(k, -1.5703125, x)));
  if (abs(x) > 8192.0) {
    let reduced = many_turns(abs(x)) * sign(x);
    k = reduced.x;
    r = reduced.y;
  }
  let z = r * r;
  let sine = r + r * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z / 362880.0)));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z / 3628800.0))));
  let quadrant = i32(k) + quarters;
  let value = select(sine, cosine, (quadrant & 1) != 0);
  return select(from_bits(0x7fc00000u), select(value, -value, (quadrant & 2) != 0), is_finite(x));
}

fn sinf(x: f32) -> f32 {
  return turned_sin(x, 0);
}

fn cosf(x: f32) -> f32 {
  return turned_sin(x, 1);
}

fn atan2f(y: f32, x: f32) -> f32 {
  var t = select(min(abs(x), abs(y)) / max(abs(x), abs(y)), select(1.0, 0.0, x == 0.0), abs(x) == abs(y));
  let is_large = t > 0.41421356;
  t = select(t, (t - 1.0) / (t + 1.0), is_large);
  let z = t * t;
  let tail = 1.0 / 9.0 + z * (-1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0 + z / 17.0)));
  var angle = t + t * z * (-1.0 / 3.0 + z * (0.2 + z * (-1.0 / 7.0 + z * tail)));
  angle += select(0.0, 0.7853981633974483, is_large);
  angle = select(angle, 1.5707963267948966 - angle, abs(y) > abs(x));
  angle = select(angle, 3.141592653589793 - angle, bitcast<i32>(x) < 0);
  return select(with_sign(angle, y), from_bits(0x7fc00000u), is_nan(x) | is_nan(y));
}

// Its power series near 0, and formula 7.1.26 of Abramowitz and Stegun beyond.
fn erff(x: f32) -> f32 {
  let z = x * x;
  let tail = 1.0 / 216.0 + z * (-1.0 / 1320.0 + z * (1.0 / 9360.0 - z / 75600.0));
  let near = 1.1283791670955126 * (x + x * z * (-1.0 / 3.0 + z * (0.1 + z * (-1.0 / 42.0 + z * tail))));
  let t = 1.0 / (1.0 + 0.3275911 * abs(x));
  let sum = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return select(select(with_sign(1.0 - sum * exp(-z), x), near, z < 0.5), x, is_nan(x));
}

// The first bad index is recorded for the host's next read; every bad one becomes 0.
fn check_index(value: Wide, size: Wide, wraps: bool) -> Wide {
  let at = select(value, value + size, wraps & (value < 0));
  if ((at >= 0) & (at < size)) { return at; }
  if (atomicExchange(&failure[0], 1) == 0) {
    atomicStore(&failure[1], i32(wraps));
    atomicStore(&failure[2], i32(value));
    atomicStore(&failure[3], i32((value >> 16u) >> 16u));
    atomicStore(&failure[4], i32(size));
  }
  return Wide(0);
}
