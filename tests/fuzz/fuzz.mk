# `make fuzz TARGET=NAME [SECONDS=60]` runs tests/fuzz/NAME_fuzz.c under libFuzzer, ASan and UBSan.
#
# A target links the library. A .mk file beside it may set NAME_fuzz_SOURCES for more, and
# NAME.dict is used if it exists. The corpus and any finding stay in BUILD/fuzz/NAME.runs.

FUZZ_CC ?= clang
FUZZ_SECONDS = $(if $(filter command line,$(origin SECONDS)),$(SECONDS),60)
FUZZ_NAMES := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_RUNS = $(BUILD)/fuzz/$(TARGET).runs

.PHONY: fuzz

fuzz:
	$(if $(filter $(TARGET),$(FUZZ_NAMES)),,$(error TARGET must be one of: $(FUZZ_NAMES)))
	@$(SCRIPTS)/packages build cli clang libclang-rt-dev
	@$(MAKE) $(SUBMAKE_FLAGS) -s BUILD=$(BUILD)/fuzz CC=$(FUZZ_CC) CFLAGS='-O1 -g' \
		SANITIZE=fuzzer-no-link,address,undefined $(BUILD)/fuzz/$(TARGET)_fuzz
	@mkdir -p $(FUZZ_RUNS)/corpus
	$(BUILD)/fuzz/$(TARGET)_fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=20 -print_final_stats=1 \
		$(addprefix -dict=,$(wildcard tests/fuzz/$(TARGET).dict)) \
		-artifact_prefix=$(FUZZ_RUNS)/ $(FUZZ_RUNS)/corpus

# Linked every time, since the extra sources are not known until every .mk file has been read.
$(FUZZ_NAMES:%=$(BUILD)/%_fuzz): $(BUILD)/%: tests/fuzz/%.c $(STATIC) FORCE
	$(COMPILE) -fsanitize=fuzzer -Isrc -Itests $(call pkg,--cflags $(CLI_PKGS)) -o $@ $< \
		$($*_SOURCES) $(STATIC) $(call pkg,--libs $(CLI_PKGS)) $(LIB_LDLIBS) -lm
