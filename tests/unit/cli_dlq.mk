# The parts of the DLQ commands that are tested without the command.
DLQ_OUTPUT_SRC := $(addprefix src/cli/output/,output.c escape.c)
DLQ_FORMAT_SRC := $(addprefix src/cli/export/,encode.c decode.c reader.c) $(DLQ_OUTPUT_SRC)

import_fuzz_SOURCES = $(DLQ_FORMAT_SRC)
$(BUILD)/tests/unit/cli_format_test: $(DLQ_FORMAT_SRC:%.c=$(BUILD)/%.o)
$(BUILD)/tests/unit/cli_groups_test: $(BUILD)/src/cli/dlq/groups.o $(DLQ_OUTPUT_SRC:%.c=$(BUILD)/%.o)
$(BUILD)/tests/unit/cli_fields_test: $(BUILD)/src/cli/dlq/fields.o
