// Fourier transforms of many short signals. Each lane of a vector holds a signal of its own, so Stockham's
// algorithm runs as it would on single numbers. Tensors are (outer, points, inner), with the parts apart.
typedef struct {
  vector re, im;
} Point;

INLINE Point plus(Point a, Point b) { return (Point){a.re + b.re, a.im + b.im}; }
INLINE Point minus(Point a, Point b) { return (Point){a.re - b.re, a.im - b.im}; }

// `roots` holds the cosines of 2 pi k / n, and then the sines.
INLINE Point turned(Point a, const real *roots, int64_t n, int64_t k) {
  real cosine = roots[k], sine = roots[n + k];
  return k ? (Point){a.re * cosine + a.im * sine, a.im * cosine - a.re * sine} : a;
}

// Goes to and fro between `x` and `y`, and returns the one that has the result.
static Point *transform(Point *x, Point *y, const real *roots, int64_t n) {
  for (int64_t done = 1, radix; done < n; done *= radix) {
    radix = n / done % 4 ? 2 : 4;
    while (n / done % radix) radix++;
    int64_t gap = n / radix;
    for (int64_t j = 0; j < gap; j += done)
      for (int64_t q = 0; q < done; q++) {
        const Point *in = x + j + q;
        Point *out = y + radix * j + q;
        if (radix == 4) {
          Point a = plus(in[0], in[2 * gap]), b = minus(in[0], in[2 * gap]);
          Point c = plus(in[gap], in[3 * gap]), d = minus(in[gap], in[3 * gap]), d_over_i = {d.im, -d.re};
          out[0] = plus(a, c);
          out[done] = turned(plus(b, d_over_i), roots, n, j);
          out[2 * done] = turned(minus(a, c), roots, n, 2 * j);
          out[3 * done] = turned(minus(b, d_over_i), roots, n, 3 * j);
        } else if (radix == 2) {
          out[0] = plus(in[0], in[gap]);
          out[done] = turned(minus(in[0], in[gap]), roots, n, j);
        } else {
          for (int64_t k = 0; k < radix; k++) {
            Point sum = in[0];
            for (int64_t r = 1, root = k * gap; r < radix; r++, root += k * gap - (root + k * gap < n ? 0 : n))
              sum = plus(sum, turned(in[r * gap], roots, n, root));
            out[k * done] = turned(sum, roots, n, k * j);
          }
        }
      }
    Point *other = x;
    x = y, y = other;
  }
  return x;
}

// Signals whose points lie side by side go through transposed squares. The last may overlap the one before.
INLINE void move_squares(real *signals, vector *part, int64_t points, bool in) {
  for (int64_t next = 0; next < points; next += LANES) {
    int64_t k = MIN(next, points - LANES);
    vector square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = in ? AT(signals + i * points + k) : part[2 * (k + i)];
    transpose_square(square);
    UNROLLED for (int i = 0; i < LANES; i++)
      if (in) part[2 * (k + i)] = square[i];
      else AT(signals + i * points + k) = square[i];
  }
}

// Copies one part of `count` signals, from number `first` on, between a tensor and the lanes of points.
INLINE void move(real *tensor, vector *part, int64_t points, int64_t inner, int64_t first, int64_t count, bool in) {
  if (inner == 1 && count == LANES && points >= LANES) {
    move_squares(tensor + first * points, part, points, in);
    return;
  }
  for (int64_t lane = 0, run; lane < count; lane += run) {
    int64_t within = (first + lane) % inner;
    real *cells = tensor + (first + lane - within) * points + within, *lanes = (real *)part + lane;
    run = MIN(count - lane, inner - within);  // of signals that lie side by side
    if (run == LANES)
      for (int64_t k = 0; k < points; k++)
        if (in) part[2 * k] = AT(cells + k * inner);
        else AT(cells + k * inner) = part[2 * k];
    else if (run == 1)
      for (int64_t k = 0; k < points; k++)
        if (in) lanes[k * 2 * LANES] = cells[k * inner];
        else cells[k * inner] = lanes[k * 2 * LANES];
    else
      for (int64_t k = 0; k < points; k++)
        _Pragma("omp simd") for (int64_t i = 0; i < run; i++)
          if (in) lanes[k * 2 * LANES + i] = cells[k * inner + i];
          else cells[k * inner + i] = lanes[k * 2 * LANES + i];
  }
}

// The buffers are the roots, then the one or two parts of the input, then those of the result.
void fourier(const Job *job, int64_t begin, int64_t end, void *scratch) {
  int64_t n = job->sizes[0], signals = job->sizes[1], inner = job->sizes[2], inverse = job->sizes[3];
  int64_t parts_in = job->sizes[4], parts_out = job->sizes[5];
  int64_t points_in = parts_out == 1 ? n / 2 + 1 : n, points_out = parts_in == 1 ? n / 2 + 1 : n;
  real *const *in = (real *const *)job->buffers + 1, *const *out = in + parts_in;
  for (int64_t task = begin; task < end; task++) {
    int64_t first = task * LANES, count = MIN(LANES, signals - first);
    Point *x = scratch;
    if (parts_in == 1 || count < LANES)
      for (int64_t k = 0; k < n; k++) x[k] = (Point){0};
    for (int part = 0; part < parts_in; part++) move(in[part], &x->re + part, points_in, inner, first, count, true);
    if (parts_out == 1) {  // a real signal's spectrum is its own mirror image, conjugated
      x[0].im = (vector){0};
      if (n % 2 == 0) x[n / 2].im = (vector){0};
      for (int64_t k = points_in; k < n; k++) x[k] = (Point){x[n - k].re, -x[n - k].im};
    }
    // The inverse is the same transform between two conjugations.
    for (int64_t k = 0; inverse && k < n; k++) x[k].im = -x[k].im;
    x = transform(x, x + n, job->buffers[0], n);
    for (int64_t k = 0; inverse && k < n; k++) x[k].im = -x[k].im;
    for (int part = 0; part < parts_out; part++) move(out[part], &x->re + part, points_out, inner, first, count, false);
  }
}
