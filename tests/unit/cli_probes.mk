$(BUILD)/tests/unit/cli_probes_test: $(filter-out %/main.o,$(CLI_OBJ))
cli_probes_test_LDFLAGS = -Wl,--wrap=rmqr_worker_metrics,--wrap=rmqr_worker_state
