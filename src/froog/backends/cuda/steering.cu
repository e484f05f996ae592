// Runs before a conditional node, and at the end of each of its rounds. Without `rounds`, `cell` is a flag.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long node, unsigned int value);

extern "C" __global__ void KERNEL(int64_t* cell, int64_t rounds, uint64_t node, int64_t is_first) {
  if (rounds) *cell = is_first ? 0 : *cell + 1;
  cudaGraphSetConditional(node, rounds ? *cell < rounds : *(uint8_t*)cell);
}
