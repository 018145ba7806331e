// Small dense factorisations, one matrix at a time.
#include <string.h>

#include "vector.h"

INLINE real *matrix(Rows rows, int64_t row, int64_t position, int64_t size) {
  return (real *)((char *)rows.first + row * rows.stride) + position * size;
}

static void exchange_rows(real *m, int64_t width, int64_t i, int64_t j) {
  for (int64_t k = 0; k < width; k++) {
    const real kept = m[i * width + k];
    m[i * width + k] = m[j * width + k];
    m[j * width + k] = kept;
  }
}

// Makes `a` upper triangular by elimination with row pivoting, and does the same to the n by
// `width` matrix `b`. Returns the sign of the permutation, or 0 if `a` is singular.
static int eliminate(int64_t n, real *a, int64_t width, real *b) {
  int sign = 1;
  for (int64_t j = 0; j < n; j++) {
    int64_t best = j;
    for (int64_t i = j + 1; i < n; i++)
      if (!(LIBM(fabs)(a[i * n + j]) <= LIBM(fabs)(a[best * n + j]))) best = i;
    if (a[best * n + j] == 0) return 0;
    if (best != j) {
      exchange_rows(a, n, j, best);
      exchange_rows(b, width, j, best);
      sign = -sign;
    }
    for (int64_t i = j + 1; i < n; i++) {
      const real factor = a[i * n + j] / a[j * n + j];
      for (int64_t k = j + 1; k < n; k++) a[i * n + k] -= factor * a[j * n + k];
      for (int64_t k = 0; k < width; k++) b[i * width + k] -= factor * b[j * width + k];
    }
  }
  return sign;
}

bool solve(int64_t rows, int64_t n, Rows a, Rows b, Rows x, real *scratch) {
  const int64_t count = a.bytes / (n * n * REAL_BYTES), width = b.bytes / (count * n * REAL_BYTES);
  for (int64_t r = 0; r < rows; r++)
    for (int64_t m = 0; m < count; m++) {
      real *to = matrix(x, r, m, n * width);
      memcpy(scratch, matrix(a, r, m, n * n), n * n * sizeof(real));
      memcpy(to, matrix(b, r, m, n * width), n * width * sizeof(real));
      if (!eliminate(n, scratch, width, to)) return false;
      for (int64_t i = n - 1; i >= 0; i--)
        for (int64_t k = 0; k < width; k++) {
          real rest = to[i * width + k];
          for (int64_t j = i + 1; j < n; j++) rest -= scratch[i * n + j] * to[j * width + k];
          to[i * width + k] = rest / scratch[i * n + i];
        }
    }
  return true;
}

void log_det(int64_t rows, int64_t n, bool wants_sign, Rows a, Rows to, real *scratch) {
  for (int64_t r = 0; r < rows; r++)
    for (int64_t m = 0; m < to.bytes / REAL_BYTES; m++) {
      memcpy(scratch, matrix(a, r, m, n * n), n * n * sizeof(real));
      real sign = (real)eliminate(n, scratch, 0, scratch), logarithm = sign ? 0 : -INF;
      for (int64_t i = 0; i < n && sign; i++) {
        if (scratch[i * n + i] < 0) sign = -sign;
        logarithm += LIBM(log)(LIBM(fabs)(scratch[i * n + i]));
      }
      *matrix(to, r, m, 1) = wants_sign ? sign : logarithm;
    }
}

static bool factorise(int64_t n, const real *a, real *lower) {
  memset(lower, 0, n * n * sizeof(real));
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = 0; j <= i; j++) {
      real rest = a[i * n + j];
      for (int64_t k = 0; k < j; k++) rest -= lower[i * n + k] * lower[j * n + k];
      if (i == j && !(rest > 0)) return false;
      lower[i * n + j] = i == j ? LIBM(sqrt)(rest) : rest / lower[j * n + j];
    }
  return true;
}

void cholesky(int64_t rows, int64_t n, Rows a, Rows lower) {
  for (int64_t r = 0; r < rows; r++)
    for (int64_t m = 0; m < a.bytes / (n * n * REAL_BYTES); m++) {
      real *to = matrix(lower, r, m, n * n);
      if (factorise(n, matrix(a, r, m, n * n), to)) continue;
      for (int64_t i = 0; i < n * n; i++) to[i] = NOT_A_NUMBER;
    }
}
