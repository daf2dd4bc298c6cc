worker_memory_test_LDFLAGS = $(ALLOCATION_LDFLAGS)
