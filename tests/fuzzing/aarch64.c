// Runs under qemu. Loads libraries and runs tables of steps for aarch64.py, over standard input and output.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPEN, FIND, READ, RUN };
typedef int64_t Run(void *code, int64_t steps, void **slots, int64_t threads, void *scratch, int64_t scratch_bytes,
                    int64_t *error, double *seconds);

static int64_t number(void) {
  int64_t value;
  if (fread(&value, 8, 1, stdin) != 1) exit(0);
  return value;
}

static void *allocate(int64_t size) { return aligned_alloc(64, size / 64 * 64 + 64); }

static void *block(int64_t *size) {
  *size = number();
  void *bytes = allocate(*size);
  if (fread(bytes, 1, *size, stdin) != (size_t)*size) exit(1);
  return bytes;
}

static int64_t run(Run *function) {
  int64_t steps = number(), threads = number(), scratch_bytes = number(), workspace = number(), count = number();
  int64_t size, sizes[count], error[4];
  void *code = block(&size), *scratch = allocate(workspace), *slots[count];
  for (int i = 0; i < count; i++) slots[i] = block(&sizes[i]);
  int64_t failed = function(code, steps, slots, threads, scratch, scratch_bytes, error, 0);
  for (int i = 0; i < count; i++) fwrite(slots[i], 1, sizes[i], stdout), free(slots[i]);
  free(code), free(scratch);
  return failed;
}

int main(void) {
  for (;;) {
    int64_t request = number(), address = number(), size, answer;
    if (request == OPEN) answer = (int64_t)dlopen(block(&size), RTLD_NOW);
    else if (request == FIND) answer = (int64_t)dlsym((void *)address, block(&size));
    else if (request == READ) answer = *(int64_t *)address;
    else answer = run((Run *)address);
    fwrite(&answer, 8, 1, stdout);
    fflush(stdout);
  }
}
