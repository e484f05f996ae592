// Several copies in one launch, one for each blockIdx.y. With a negative size, `from` counts within `parcel`.
struct Errand { char* to; int64_t from, bytes; };
struct Errands { Errand of[16]; char parcel[256]; };

extern "C" __global__ void KERNEL(const __grid_constant__ Errands errands) {
  const Errand errand = errands.of[blockIdx.y];
  const int64_t first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  if (first < -errand.bytes) errand.to[first] = errands.parcel[errand.from + first];
  const bool aligned = ((int64_t)errand.to | errand.from) % 16 == 0 && errand.bytes > 0;
  const int64_t words = aligned ? errand.bytes / 16 : 0;
  for (int64_t at = first; at < words; at += step) ((uint4*)errand.to)[at] = ((const uint4*)errand.from)[at];
  for (int64_t at = words * 16 + first; at < errand.bytes; at += step) errand.to[at] = ((const char*)errand.from)[at];
}
