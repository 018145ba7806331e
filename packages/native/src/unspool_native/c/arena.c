// Memory for a call, in one block that is kept for the next.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime.h"

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 256 };  // Poisoned, so that leaving one part for the next is caught.
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

enum { IDLE_ARENAS = 4, HUGE_PAGE = 2 << 20, LARGEST_KEPT = 256 << 20 };
#define TOO_LARGE ((size_t)1 << 46)

static Arena *idle[IDLE_ARENAS];

Arena *unspool_new_arena(void) { return calloc(1, sizeof(Arena)); }

void unspool_free_arena(Arena *arena) {
  free(arena->memory);
  free(arena);
}

Arena *borrow_arena(void) {
  for (int i = 0; i < IDLE_ARENAS; i++) {
    Arena *arena = __atomic_exchange_n(&idle[i], NULL, __ATOMIC_ACQUIRE);
    if (arena) return arena;
  }
  return unspool_new_arena();
}

void return_arena(Arena *arena) {
  for (int i = 0; i < IDLE_ARENAS && arena->capacity <= LARGEST_KEPT; i++) {
    Arena *none = NULL;
    if (__atomic_compare_exchange_n(&idle[i], &none, arena, false, __ATOMIC_RELEASE,
                                    __ATOMIC_RELAXED))
      return;
  }
  unspool_free_arena(arena);
}

bool reserve(Arena *arena, size_t bytes) {
  if (bytes > arena->capacity) {
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : 64;
    void *memory;
    free(arena->memory);
    *arena = (Arena){0};
    if (bytes >= TOO_LARGE || posix_memalign(&memory, alignment, bytes)) return false;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    *arena = (Arena){memory, bytes};
  }
  ASAN_POISON_MEMORY_REGION(arena->memory, arena->capacity);
  return true;
}

void *carve(Carver *carver, int64_t count, int64_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes >= TOO_LARGE || carver->used >= TOO_LARGE) {
    carver->used = TOO_LARGE;
    return NULL;
  }
  char *part = carver->memory ? carver->memory + carver->used : NULL;
  carver->used += groups(bytes, 64) * 64 + SLACK_BYTES + GUARD_BYTES;
  if (part) ASAN_UNPOISON_MEMORY_REGION(part, bytes + SLACK_BYTES);
  return part;
}
