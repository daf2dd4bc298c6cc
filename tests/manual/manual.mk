# `make manual` brings the generated parts of the command's man page up to date.

MANUAL_TOOL := $(BUILD)/tests/manual/manual

.PHONY: manual

$(MANUAL_TOOL): $(MANUAL_TOOL).o $(filter-out %/cli/main.o,$(CLI_OBJ)) $(STATIC)
	$(LINK) -o $@ $^ $(call pkg,--libs $(CLI_PKGS)) $(LIB_LDLIBS)

$(BUILD)/rmqretry.1: docs/man/rmqretry.1 $(MANUAL_TOOL)
	$(MANUAL_TOOL) <$< >$@

manual: $(BUILD)/rmqretry.1
	cp $< docs/man/rmqretry.1

$(BUILD)/tests/broker/cli_usage_test: | $(BUILD)/rmqretry.1
