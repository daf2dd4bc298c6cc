# `make test-releases`: what was written for an earlier release, and what it stored, must keep working.

COMMIT_OF_RELEASE_1 := 0cca8c31c14560cac3cba3ae6857b5725811952f
COMMIT_OF_RELEASE_2 := 755509e7359e5d3533fb2173a26d91a53adb7097
RELEASES ?= 1 2

.PHONY: test-releases
.PRECIOUS: $(BUILD)/release%/built

$(BUILD)/release%/built:
	@git cat-file -e $(COMMIT_OF_RELEASE_$*) || \
		{ echo 'Release $* is built from the history: use a full git clone.' >&2; exit 1; }
	@mkdir -p $(@D)
	git archive $(COMMIT_OF_RELEASE_$*) | tar -x -C $(@D)
	@$(MAKE) -s -C $(@D) BUILD=build CFLAGS=-O0 SANITIZE= WERROR= all cli
	@touch $@

# A release's command is also the largest program that was written against its header.
$(BUILD)/release%/relinked: $(BUILD)/release%/built $(SHARED)
	$(LINK) -o $@ $$(find $(@D)/build/src/cli -name '*.o') $(SHARED) \
		-Wl,-rpath,$(abspath $(BUILD)) $(call pkg,--libs $(CLI_PKGS) libpcre2-8) $(LIB_LDLIBS)

# The packages are those that the releases' own builds and examples need.
test-releases:
	@$(SCRIPTS)/packages build cli broker examples git python3-pika systemd libpcre2-dev libsqlite3-dev
	@$(MAKE) $(SUBMAKE_FLAGS) -s all cli $(RELEASES:%=$(BUILD)/release%/relinked)
	@+BUILD=$(BUILD) tests/releases/run $(abspath $(CLI) $(RELEASES:%=$(BUILD)/release%))
