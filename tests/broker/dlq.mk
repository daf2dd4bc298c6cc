dlq_allocation_test_LDFLAGS = $(ALLOCATION_LDFLAGS)

# A real Rascal consumer makes a dead letter, and gets its replay.
TEST_PACKAGES += $(if $(shell command -v npm),,nodejs npm)
$(BUILD)/tests/broker/cli_replay_test: | $(BUILD)/rascal/installed
$(BUILD)/rascal/installed:
	mkdir -p $(@D)
	npm install --prefix $(@D) --silent --no-audit --no-fund --ignore-scripts --no-package-lock \
		rascal@21.0.1 amqplib@0.10.9
	touch $@
