dlq_allocation_test_LDFLAGS = $(ALLOCATION_LDFLAGS)
