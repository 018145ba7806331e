// Faults that `nox -s sanitize` plants in a kernel's build, to see that they are caught.
#define _GNU_SOURCE

__attribute__((constructor)) static void planted_fault(void) {
  volatile int beyond = 40;
#if defined(HEAP_OVERFLOW)
  volatile char *volatile block = __builtin_malloc(40);
  block[beyond] = 1;
#elif defined(WIDE_SHIFT)
  beyond = 1 << beyond;
#endif
}
