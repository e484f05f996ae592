// Reads pictures of 28 x 28 bytes, white on black, and prints the digit in each.
// digits_in_c.py writes digits.c and digits.h, and builds this.
#include <stdio.h>

#include "digits.h"

int main(void) {
  unsigned char pixels[DIGITS_INPUT0_SIZE];
  float image[DIGITS_INPUT0_SIZE], scores[DIGITS_OUTPUT0_SIZE];
  while (fread(pixels, sizeof pixels, 1, stdin) == 1) {
    for (int i = 0; i < DIGITS_INPUT0_SIZE; i++) image[i] = pixels[i] / 255.0f;
    if (digits(image, scores) != 0) return 1;
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_SIZE; digit++)
      if (scores[digit] > scores[best]) best = digit;
    printf("%d\n", best);
  }
  return 0;
}
