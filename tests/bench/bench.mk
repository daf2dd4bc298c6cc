# make bench [ROUNDS=5] [PARTS='healthy failing mixed threads summary lateness memory']

ROUNDS ?= 5
BENCH := $(BUILD)/tests/bench/bench

.PHONY: bench build-bench

bench:
	@$(SCRIPTS)/packages build cli broker test
	@$(MAKE) $(SUBMAKE_FLAGS) -s build-bench
	@$(TEST_ENV) $(SCRIPTS)/with-broker $(BENCH) $(ROUNDS) '$(PARTS)'

build-bench: $(BENCH) $(TEST_CLI)

$(BENCH): $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/bench/*.c)) $(SUPPORT) $(STATIC)
	$(LINK) -o $@ $^ $(TEST_LDLIBS)
