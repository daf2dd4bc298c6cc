TEST_PACKAGES += python3-qpid-proton

worker_memory_test_LDFLAGS = $(ALLOCATION_LDFLAGS)
