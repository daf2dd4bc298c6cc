# Rules for `make chaos` and `make chaos-short`; see docs/guarantees.md.

SEED ?= 1
CHAOS := $(BUILD)/tests/chaos
CHAOS_PROGRAMS := $(addprefix $(CHAOS)/,chaos publisher worker careless)
# A lane repeats a dead-lettering that got no confirm after 180 s, which the run would sit out.
CHAOS_BROKER ?= --rabbit-env dead_letter_worker_publisher_confirm_timeout=5000

.PHONY: chaos chaos-short

chaos: private CHAOS_RUN = --cluster $(CHAOS)/chaos $(CHAOS) '$(SEED)' 100000
chaos-short: private CHAOS_RUN = $(CHAOS)/chaos $(CHAOS) '$(SEED)' 10000

chaos chaos-short:
	@$(SCRIPTS)/packages build cli broker test
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(CHAOS_PROGRAMS)
	@$(SCRIPTS)/with-broker $(CHAOS_BROKER) $(CHAOS_RUN)

$(CHAOS)/chaos: $(addprefix $(CHAOS)/,faults.o service.o trial.o)

$(CHAOS_PROGRAMS): %: %.o $(CHAOS)/ledger.o $(SUPPORT) $(STATIC)
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(STATIC) $(TEST_LDLIBS)
