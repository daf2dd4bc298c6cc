# Rules for `make test`, `test-core`, `test-interop` and `demo`; see docs/testing.md.

SCRIPTS := tests/scripts
# A second make does the work, because the first may have started before there was a compiler.
SUBMAKE_FLAGS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

test_sources = $(wildcard $(foreach kind,unit broker faults interop,tests/$(kind)/*_test.$(1)))
ALL_TESTS := $(basename $(call test_sources,c) $(call test_sources,cpp))
# A word of ONLY or EXCEPT is a folder, or a program with or without its folder and _test.
only = $(or $(filter tests/$(1)/% %/$(1) %/$(1)_test,$(ALL_TESTS)),$(error no test is named $(1)))
named = $(sort $(foreach word,$(1),$(call only,$(word))))
CHOSEN_TESTS = $(filter-out $(call named,$(EXCEPT)),$(if $(ONLY),$(call named,$(ONLY)),$(ALL_TESTS)))
# These take longest, so they start first and the run does not end with one of them alone.
LONG_TESTS := $(patsubst %,tests/broker/%_test,cli_doctor_store cli_doctor_route cli_doctor \
	dlq_look dlq_limit cli_dlq_move cli_replay upkeep incident worker_killed worker_busy_crash \
	worker_crash worker_reconnect worker_timeout worker_breaker worker_quarantine service_emit)
TESTS = $(addprefix $(BUILD)/,$(filter $(CHOSEN_TESTS),$(LONG_TESTS)) \
	$(filter-out $(LONG_TESTS),$(CHOSEN_TESTS)))
# Only what the chosen programs need.
TEST_PACKAGES = build cli test $(if $(filter-out tests/unit/%,$(CHOSEN_TESTS)),broker jq) \
	$(if $(wildcard $(CHOSEN_TESTS:=.cpp)),g++) \
	$(if $(filter tests/interop/%,$(CHOSEN_TESTS)),interop)

SUPPORT := $(BUILD)/tests/libsupport.a
SUPPORT_OBJ := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/support/*.c tests/harness/*.c))
TEST_LDLIBS = $(call pkg,--libs cmocka $(CLI_PKGS)) $(LIB_LDLIBS) -lm
TEST_CLI := $(if $(CLI_SRC),$(CLI))
TEST_ENV := RMQRETRY_BUILD=$(abspath $(BUILD)) $(if $(TEST_CLI),RMQRETRY_CLI=$(abspath $(CLI)))

.PHONY: test test-core test-interop test-programs build-tests run-tests demo

# The three run side by side, and the longest starts first.
test-core:
	@$(SCRIPTS)/packages build cli test
	@$(MAKE) $(SUBMAKE_FLAGS) -s --output-sync ONLY=unit run-mutations run-simulator run-tests

ifdef ONLY
test: test-programs
else
test:
	@$(SCRIPTS)/packages build cli test g++ broker jq
	@$(MAKE) --no-print-directory test-core
	@$(MAKE) --no-print-directory test-programs ONLY='broker faults'
endif

test-interop:
	@$(MAKE) --no-print-directory test-programs ONLY=interop
	@$(MAKE) --no-print-directory test-releases

# The programs of every folder, or those in ONLY.
test-programs:
	@$(SCRIPTS)/packages $(TEST_PACKAGES)
	@$(MAKE) $(SUBMAKE_FLAGS) run-tests

build-tests: $(TESTS) $(if $(filter-out $(BUILD)/tests/unit/%,$(TESTS)),$(TEST_CLI))

run-tests: build-tests
	@$(TEST_ENV) $(SCRIPTS)/run-tests $(TESTS)

demo:
	@$(SCRIPTS)/packages build cli broker
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(BUILD)/examples/demo $(TEST_CLI)
	@$(TEST_ENV) $(SCRIPTS)/with-broker $(BUILD)/examples/demo

$(BUILD)/tests/%.o: private OBJ_CFLAGS = -Isrc -Itests $(call pkg,--cflags cmocka $(CLI_PKGS))

# The C compiler's driver takes C++ too, so a sanitizer's runtime is the same for both.
$(BUILD)/tests/%.o: tests/%.cpp $(BUILD)/flags
	@mkdir -p $(@D)
	$(CC) $(BASE_CXXFLAGS) $(BUILD_FLAGS) $(OBJ_CFLAGS) -MMD -MP -c $< -o $@

$(patsubst %.cpp,$(BUILD)/%,$(call test_sources,cpp)): private TEST_LDLIBS += -lstdc++

$(SUPPORT): $(SUPPORT_OBJ)
	rm -f $@
	$(AR) rcs $@ $^

# A .mk file beside a program may set NAME_test_LDFLAGS.
$(ALL_TESTS:%=$(BUILD)/%): %: %.o $(SUPPORT) $(STATIC) $(wildcard tests/*/*.mk)
	$(LINK) -o $@ $(filter %.o,$^) $(SUPPORT) $(STATIC) $($(@F)_LDFLAGS) $(TEST_LDLIBS)

$(BUILD)/examples/demo: $(BUILD)/examples/demo.o $(STATIC)
	$(LINK) -o $@ $^ $(LIB_LDLIBS)
