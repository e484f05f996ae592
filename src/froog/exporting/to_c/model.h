// Written by froog $version. Build $name's C file with GCC or Clang, for the processor that will run it:
//   cc -O2 -march=native$flags your_program.c THAT_FILE.c -lm
#ifndef ${NAME}_FROOG_H
#define ${NAME}_FROOG_H
#include <stdbool.h>
#include <stdint.h>

// The number of elements in each array. All are row-major, and 16-bit floats are given as their bits.
$sizes

#ifdef __cplusplus
extern "C" {
#endif

// Gives 0 for success, 1 if an index is out of range, and 2 for a null pointer. No output may overlap another
// array. The working memory is static, so calls from several threads take turns.
int $name($parameters);

#ifdef __cplusplus
}
#endif
#endif
