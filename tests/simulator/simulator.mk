# Rules for `make simulate` and `make test-mutations`; see docs/simulator.md.

SIMULATOR := $(BUILD)/tests/simulator/simulate
SIMULATOR_OBJ := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/simulator/*.c) tests/harness/allocations.c)
# Without src/amqp, src/topology and src/runtime, so that the link fails if the core comes to need I/O.
SIMULATED := $(BUILD)/tests/simulator/libcore.a
SIMULATOR_LIBS = $(SIMULATED) $(ALLOCATION_LDFLAGS) $(LIB_LDLIBS)
# Other targets have defaults for some of these names.
SIMULATION = $(foreach name,SCENARIO SEED SEEDS SECONDS TRACE,\
	$(if $(findstring command,$(origin $(name))),'$(name)=$($(name))'))

.PHONY: simulate test-mutations run-simulator run-mutations

simulate:
	@$(SCRIPTS)/packages build cli test
	@$(MAKE) $(SUBMAKE_FLAGS) -s run-simulator

test-mutations:
	@$(SCRIPTS)/packages build cli test
	@$(MAKE) $(SUBMAKE_FLAGS) -s run-mutations

# A sanitizer aborts, so that the simulator can name the seed.
run-simulator: $(SIMULATOR)
	@ASAN_OPTIONS=abort_on_error=1 UBSAN_OPTIONS=abort_on_error=1 $(SIMULATOR) $(SIMULATION)

run-mutations: $(SIMULATOR)
	@tests/simulator/mutations $(COMPILE) -Isrc $(SIMULATOR_OBJ) $(SIMULATOR_LIBS)

$(SIMULATED): $(filter $(foreach part,base config core guards message policy,$(BUILD)/src/$(part)/%),$(LIB_OBJ))
	rm -f $@
	$(AR) rcs $@ $^

$(SIMULATOR): $(SIMULATOR_OBJ) $(SIMULATED)
	$(LINK) -o $@ $(SIMULATOR_OBJ) $(SIMULATOR_LIBS)
