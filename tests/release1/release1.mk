# `make test-release1`: what was written for release 1, and what it stored, must keep working.

RELEASE1_COMMIT := 0cca8c31c14560cac3cba3ae6857b5725811952f
RELEASE1 := $(BUILD)/release1

.PHONY: release1 test-release1

$(RELEASE1)/Makefile:
	@git cat-file -e $(RELEASE1_COMMIT) || \
		{ echo 'Release 1 is built from the history: use a full git clone.' >&2; exit 1; }
	@mkdir -p $(@D)
	git archive $(RELEASE1_COMMIT) | tar -x -C $(@D)

release1: $(RELEASE1)/Makefile
	@$(MAKE) -s -C $(RELEASE1) BUILD=build CFLAGS=-O0 SANITIZE= WERROR= all cli

# Release 1's command is also the largest program that was written against its header.
$(RELEASE1)/relinked: release1 $(SHARED)
	$(LINK) -o $@ $(RELEASE1)/build/src/cli/*.o $(SHARED) -Wl,-rpath,$(abspath $(BUILD)) \
		$(call pkg,--libs $(CLI_PKGS)) $(LIB_LDLIBS)

test-release1:
	@$(SCRIPTS)/packages build cli broker examples git python3-pika systemd
	@$(MAKE) $(SUBMAKE_FLAGS) -s all cli $(RELEASE1)/relinked
	@+BUILD=$(BUILD) tests/release1/run $(abspath $(RELEASE1) $(CLI))
