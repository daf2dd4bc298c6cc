# For programs that use allocations.h.
ALLOCATION_LDFLAGS := -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free,--wrap=must_alloc
allocation_test_LDFLAGS = $(ALLOCATION_LDFLAGS)
out_of_memory_test_LDFLAGS = $(ALLOCATION_LDFLAGS)
