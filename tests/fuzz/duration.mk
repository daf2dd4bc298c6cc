duration_fuzz_SOURCES := src/cli/values.c
