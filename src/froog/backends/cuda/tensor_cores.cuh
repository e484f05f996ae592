// Products of 16-bit floats on tensor cores, for tensor_cores.py.
//
// Operands lie in shared memory as panels of 64 x 64 cells; the panels of wider rows follow each other. Results
// are floats in registers. Four warps share 64 rows, 16 each. In its warp, lane l has rows l / 4 and l / 4 + 8,
// and of every 8 columns the two from l % 4 * 2 on. BRAIN is true for bfloat16, and false for float16.

// Where the 16 bytes number `chunk` of a row are. They are shuffled, so that a column lies in all the banks.
INLINE uint32_t in_panels(uint32_t first, int row, int chunk) {
  return first + chunk / 8 * 8192 + row * 128 + (chunk % 8 ^ row % 8) * 16;
}

#if __CUDA_ARCH__ >= 800
INLINE uint32_t first_panel() {
  extern __shared__ char panels[];
  return ((uint32_t)__cvta_generic_to_shared(panels) + 1023) & ~1023u;
}

// Starts to copy 16 bytes, or else to write zeros.
INLINE void start_copy(uint32_t to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(to), "l"(from), "r"(exists ? 16 : 0));
}

INLINE void finish_copies() {
  asm volatile("cp.async.wait_all;" : : : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
  __syncthreads();
}

template <bool BRAIN> INLINE uint32_t pair_of(float low, float high) {
  uint32_t pair;
  if (BRAIN) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

#define FOR(name, count) _Pragma("unroll") for (int name = 0; name < count; name++)
#define BY_TYPE(INSTRUCTION) if (BRAIN) INSTRUCTION("bf16"); else INSTRUCTION("f16")
#define FOUR(kind, x, at) kind(x[at]), kind(x[at + 1]), kind(x[at + 2]), kind(x[at + 3])

// Each warp on its own, from the A100 on.
template <bool BRAIN> struct Warps {
  // Four squares of 8 x 8 cells. Each lane says where one of their rows is.
  template <bool TURNED> INLINE void squares(uint32_t* to, uint32_t row) {
#define LOAD(how) asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                               : FOUR("=r", to, 0) : "r"(row) : "memory")
    if (TURNED) LOAD(".trans"); else LOAD("");
  }

  // Adds a product of two squares of 16 x 16 cells.
  INLINE void multiply(float* sum, const uint32_t* a, const uint32_t* b) {
#define MMA(type) asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 " \
                      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                      : FOUR("+f", sum, 4 * half) : FOUR("r", a, 0), "r"(b[2 * half]), "r"(b[2 * half + 1]))
    FOR(half, 2) { BY_TYPE(MMA); }
  }

  // Sets `result` to the products of each row of `own` with each row of `other`, over 16 * STEPS columns.
  template <int STEPS> INLINE void start_dots(float* result, uint32_t own, uint32_t other) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    uint32_t a[4], b[4];
    FOR(at, 32) result[at] = 0;
    FOR(step, STEPS) {
      squares<false>(a, in_panels(own, 16 * warp + lane % 16, 2 * step + lane / 16));
      FOR(n, 4) {
        squares<false>(b, in_panels(other, 16 * n + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        multiply(result + 8 * n, a, b);
      }
    }
  }

  // Adds `weights` times the rows of `other` to `total`.
  template <int PANELS> INLINE void start_product(float* total, const float* weights, uint32_t other) {
    const int lane = threadIdx.x % 32;
    uint32_t a[4], b[4];
    FOR(step, 4) {
      FOR(at, 4) a[at] = pair_of<BRAIN>(weights[8 * step + 2 * at], weights[8 * step + 2 * at + 1]);
      FOR(n, 4 * PANELS) {
        squares<true>(b, in_panels(other, 16 * step + lane % 16, 2 * n + lane / 16));
        multiply(total + 8 * n, a, b);
      }
    }
  }

  template <int N> INLINE void finish(float (&)[N]) {}
};
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The same on Hopper, whose tensor cores read shared memory themselves, for four warps at once.
template <bool BRAIN> struct Warpgroups {
  // The address, 1,024 bytes from each 8 rows to the next, and the shuffle of `in_panels`.
  INLINE uint64_t described(uint32_t first, int bytes) {
    return (first >> 4) + (bytes >> 4) + (64 << 16) | 64ull << 32 | 1ull << 62;
  }

  // The compiler must not move the use of these registers across this point.
  template <int N> INLINE void pin(float* x) { FOR(at, N) asm volatile("" : "+f"(x[at]) : : "memory"); }

#define SIXTEEN(x, at) FOUR("+f", x, at), FOUR("+f", x, at + 4), FOUR("+f", x, at + 8), FOUR("+f", x, at + 12)
#define WGMMA(type, rest, sum, ...) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %32, 0; " \
               "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" \
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " rest "; }" \
               : SIXTEEN(sum, 0), SIXTEEN(sum, 16) : __VA_ARGS__ : "memory")

  template <int STEPS> INLINE void start_dots(float* result, uint32_t own, uint32_t other) {
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
    FOR(step, STEPS) {
      const int ahead = step / 4 * 8192 + step % 4 * 32;
#define DOTS(type) WGMMA(type, "%33, %34, adds, 1, 1, 0, 0", result, \
                         "r"(step), "l"(described(own, ahead)), "l"(described(other, ahead)))
      BY_TYPE(DOTS);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
  }

  template <int PANELS> INLINE void start_product(float* total, const float* weights, uint32_t other) {
    uint32_t a[16];
    FOR(at, 16) {
      a[at] = pair_of<BRAIN>(weights[2 * at], weights[2 * at + 1]);
      asm volatile("" : "+r"(a[at]) : : "memory");
    }
    pin<32 * PANELS>(total);
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
    FOR(step, 4) FOR(panel, PANELS) {
      float* sum = total + 32 * panel;
#define PRODUCT(type) WGMMA(type, "{%33, %34, %35, %36}, %37, adds, 1, 1, 1", sum, "r"(1), \
                            FOUR("r", a, 4 * step), "l"(described(other, panel * 8192 + step * 2048)))
      BY_TYPE(PRODUCT);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
  }

  template <int N> INLINE void finish(float (&result)[N]) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : : : "memory");
    pin<N>(result);
  }
};
#elif __CUDA_ARCH__ >= 800
template <bool BRAIN> using Warpgroups = Warps<BRAIN>;
#endif
