// Runs under qemu. Loads libraries and runs tables of steps for aarch64.py, over standard input and output.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { OPEN, FIND, READ, RUN };
typedef int64_t Run(void *arrays);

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

// The runtime reads a tuple of NumPy arrays, so this lays out the two fields of those that it looks at.
static int64_t run(Run *function) {
  int64_t items = number() / 8, data = number() / 8, count = number(), sizes[count];
  void *tuple[items + count], *arrays[count][data + 1];
  for (int i = 0; i < count; i++) arrays[i][data] = block(&sizes[i]), tuple[items + i] = arrays[i];
  int64_t failed = function(tuple);
  for (int i = 0; i < count; i++) fwrite(arrays[i][data], 1, sizes[i], stdout), free(arrays[i][data]);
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
