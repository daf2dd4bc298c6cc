# make bench [ROUNDS=5] [QUEUE_TYPES='quorum classic'] [PERCENT=100]
#     [PARTS='healthy failing mixed distance growth large follow-ups publishing redelivered threads order summary lateness']

ROUNDS ?= 5
PERCENT ?= 100
QUEUE_TYPES ?= quorum classic
BENCH := $(BUILD)/tests/bench/bench

.PHONY: bench build-bench

bench:
	@$(SCRIPTS)/packages build cli broker test
	@$(MAKE) $(SUBMAKE_FLAGS) -s build-bench
	@$(TEST_ENV) $(SCRIPTS)/with-broker $(BENCH) $(ROUNDS) '$(PARTS)' '$(QUEUE_TYPES)' $(PERCENT)

build-bench: $(BENCH) $(TEST_CLI)

$(BENCH): $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/bench/*.c)) $(SUPPORT) $(STATIC)
	$(LINK) -o $@ $^ $(TEST_LDLIBS)
