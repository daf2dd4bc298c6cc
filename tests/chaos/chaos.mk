# Rules for `make chaos` and `make chaos-short`; see docs/chaos.md.

SEED ?= 1
QUEUE_TYPES ?= quorum classic
WORKERS ?= worker own-loop pipeline
CHAOS := $(BUILD)/tests/chaos
CHAOS_CONSUMERS := $(addprefix $(CHAOS)/,worker own-loop pipeline)
CHAOS_PROGRAMS := $(CHAOS_CONSUMERS) $(addprefix $(CHAOS)/,chaos publisher careless)
# A lane repeats a dead-lettering that got no confirm after 180 s, which the run would sit out.
CHAOS_BROKER ?= --rabbit-env dead_letter_worker_publisher_confirm_timeout=5000

.PHONY: chaos chaos-short

chaos: private CHAOS_RUN = --cluster tests/chaos/run $(CHAOS) '$(SEED)' 100000
chaos-short: private CHAOS_RUN = tests/chaos/run $(CHAOS) '$(SEED)' 10000

chaos chaos-short:
	@$(SCRIPTS)/packages build cli broker test
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(sort $(CHAOS_PROGRAMS) $(WORKERS:%=$(CHAOS)/%))
	@$(SCRIPTS)/with-broker $(CHAOS_BROKER) $(CHAOS_RUN) '$(strip $(QUEUE_TYPES))' $(WORKERS)

# The same program, with release 1's library in it.
$(CHAOS)/old-worker: $(addprefix $(CHAOS)/,worker.o consumer.o ledger.o) $(SUPPORT) release1
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(RELEASE1)/build/librmqretry.a $(TEST_LDLIBS)

$(CHAOS)/chaos: $(addprefix $(CHAOS)/,faults.o service.o trial.o)
$(CHAOS_CONSUMERS): $(CHAOS)/consumer.o

$(CHAOS_PROGRAMS): %: %.o $(CHAOS)/ledger.o $(SUPPORT) $(STATIC)
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(STATIC) $(TEST_LDLIBS)
