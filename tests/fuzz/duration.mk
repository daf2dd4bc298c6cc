duration_fuzz_SOURCES := src/cli/flags/values.c
