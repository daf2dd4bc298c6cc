# `make test-releases`: the last release's programs must work on today's library, and beside it.

LAST_RELEASE_COMMIT := 755509e7359e5d3533fb2173a26d91a53adb7097
LAST_RELEASE := $(BUILD)/release2

.PHONY: test-releases

need_history = git cat-file -e $(LAST_RELEASE_COMMIT) 2>/dev/null || { echo 'This builds the last \
	release from the history, so it needs a full git clone. A tarball or a shallow clone has none.' >&2; \
	exit 1; }

$(LAST_RELEASE)/built:
	@$(need_history)
	@mkdir -p $(@D)
	git archive $(LAST_RELEASE_COMMIT) | tar -x -C $(@D)
	@$(MAKE) -s -C $(@D) BUILD=build CFLAGS=-O0 SANITIZE= WERROR= all cli
	@touch $@

# A release's command is also the largest program that was written against its header.
$(LAST_RELEASE)/relinked: $(LAST_RELEASE)/built $(SHARED)
	$(LINK) -o $@ $$(find $(@D)/build/src/cli -name '*.o') $(SHARED) \
		-Wl,-rpath,$(abspath $(BUILD)) $(call pkg,--libs $(CLI_PKGS)) $(LIB_LDLIBS)

# The packages are those that the release's own examples need.
test-releases:
	@$(need_history)
	@$(SCRIPTS)/packages build cli broker examples test python3-pika systemd libsqlite3-dev
	@$(MAKE) $(SUBMAKE_FLAGS) -s all cli $(LAST_RELEASE)/relinked
	@+BUILD=$(BUILD) tests/releases/run $(abspath $(CLI) $(LAST_RELEASE)) $(EXAMPLES)
