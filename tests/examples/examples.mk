.PHONY: test-examples

test-examples:
	@$(SCRIPTS)/packages build cli broker python3-pika libsqlite3-dev libcurl4-openssl-dev \
		libuv1-dev systemd
	@$(MAKE) $(SUBMAKE_FLAGS) -s all
	@+BUILD=$(BUILD) tests/examples/run
