$(BUILD)/tests/unit/cli_values_test: $(BUILD)/src/cli/flags/values.o
$(BUILD)/tests/unit/cli_output_test: $(addprefix $(BUILD)/src/cli/output/,output.o escape.o table.o)
$(BUILD)/tests/unit/cli_reason_test: $(BUILD)/src/cli/run/reason.o
