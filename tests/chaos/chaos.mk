# Rules for `make chaos`, `make chaos-short` and `make soak`; see docs/chaos.md.

SEED ?= 1
# The benchmark has a default for QUEUE_TYPES too.
CHAOS_TYPES = $(if $(filter file undefined,$(origin QUEUE_TYPES)),quorum classic ordered,$(QUEUE_TYPES))
WORKERS ?= worker own-loop pipeline $(if $(filter soak,$@),old-worker)
LAST_RELEASE := $(BUILD)/release2
CHAOS := $(BUILD)/tests/chaos
CHAOS_CONSUMERS := $(addprefix $(CHAOS)/,worker own-loop pipeline ordered-worker)
CHAOS_PROGRAMS := $(CHAOS_CONSUMERS) $(addprefix $(CHAOS)/,chaos publisher operator careless)
# A retry queue repeats a dead-lettering that got no confirm after 180 s, which a short run would sit out.
CHAOS_BROKER ?= --rabbit-env dead_letter_worker_publisher_confirm_timeout=5000

.PHONY: chaos chaos-short soak

chaos_run = tests/chaos/run $(CHAOS) $1 '$(SEED)' '$(or $(MESSAGES),$2)'
chaos: private CHAOS_RUN = $(CHAOS_BROKER) --cluster $(call chaos_run,chaos,100000)
chaos-short: private CHAOS_RUN = $(CHAOS_BROKER) $(call chaos_run,chaos,10000)
soak: private CHAOS_RUN = --cluster --config 'cluster_partition_handling = pause_minority' \
	$(call chaos_run,soak,2500000)

chaos chaos-short soak:
	@$(SCRIPTS)/packages build cli broker test
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(CLI) $(sort $(CHAOS_PROGRAMS) $(WORKERS:%=$(CHAOS)/%))
	@$(TEST_ENV) $(SCRIPTS)/with-broker $(CHAOS_RUN) '$(strip $(CHAOS_TYPES))' $(WORKERS)

# The same program, with the last release's library in it.
$(CHAOS)/old-worker: $(addprefix $(CHAOS)/,worker.o consumer.o ledger.o) $(SUPPORT) $(LAST_RELEASE)/built
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(LAST_RELEASE)/build/librmqretry.a $(TEST_LDLIBS)

$(CHAOS)/chaos: $(addprefix $(CHAOS)/,faults.o pace.o service.o trial.o)
$(CHAOS_CONSUMERS): $(CHAOS)/consumer.o

$(CHAOS_PROGRAMS): %: %.o $(CHAOS)/ledger.o $(SUPPORT) $(STATIC)
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(STATIC) $(TEST_LDLIBS)
