// Comes before every generated kernel.

// A value that two kernels compute must have the same bits in both. Products ask for fma by name.
#pragma OPENCL FP_CONTRACT OFF

#define VECTORS(name, type) typedef type##2 name##_2; typedef type##4 name##_4; typedef type##8 name##_8;
#define INTEGER(name, type) typedef type name; VECTORS(name, type)
INTEGER(int8_t, char)
INTEGER(int16_t, short)
INTEGER(int32_t, int)
INTEGER(int64_t, long)
INTEGER(uint8_t, uchar)
INTEGER(uint16_t, ushort)
INTEGER(uint32_t, uint)
INTEGER(uint64_t, ulong)
VECTORS(float, float)

#define bits_to_float32(bits) as_float((uint)(bits))
#define float32_to_bits(x) as_uint(x)

// The same number, but NVIDIA's compiler does not know it.
uint disguised(uint x) {
#ifdef cl_nv_pragma_unroll
  asm("mov.b32 %0, %1;" : "=r"(x) : "r"(x));
#endif
  return x;
}

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
VECTORS(double, double)
#define bits_to_float64(bits) as_double((ulong)(bits))
#define float64_to_bits(x) as_ulong(x)
#endif

float from_float16(ushort bits) { return vload_half(0, (const half *)&bits); }

ushort to_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}

float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }

ushort to_bfloat16(float x) {
  const uint bits = as_uint(x);
  return x != x ? (bits >> 16) | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The first bad index is recorded for the host's next read; every bad one becomes 0.
long check_index(long value, long size, int wraps, global int *error) {
  const long at = wraps && value < 0 ? value + size : value;
  if (at >= 0 && at < size) return at;
  if (atomic_xchg(error, 1) == 0) {
    error[1] = wraps;
    ((global long *)error)[1] = value;
    ((global long *)error)[2] = size;
  }
  return 0;
}
