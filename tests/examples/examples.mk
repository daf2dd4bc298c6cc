.PHONY: test-examples

test-examples:
	@$(SCRIPTS)/packages build cli broker examples libcmocka-dev python3-pika systemd postgresql
	@$(MAKE) $(SUBMAKE_FLAGS) -s all
	@+BUILD=$(BUILD) tests/examples/run $(EXAMPLES)
