ABI_BASELINE := tests/packaging/librmqretry.abi
# Its own build, since the comparison needs debug information whatever CFLAGS says.
ABI_BUILD := BUILD=$(BUILD)/abi CC=gcc CFLAGS='-O0 -g' LDFLAGS= SANITIZE=
ABI_LIBRARY := $(BUILD)/abi/$(notdir $(SHARED))

.PHONY: test-packaging abi-library abi-check abi-baseline

test-packaging:
	@$(SCRIPTS)/packages build cli broker git g++ clang cmake meson
	@tests/packaging/check-amalgamate
	@+BUILD=$(BUILD) tests/packaging/check-install
	@+tests/packaging/check-release

abi-library:
	@$(SCRIPTS)/packages build abigail-tools python3
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(ABI_BUILD) all

abi-check: abi-library
	@tests/packaging/check-abi-rules
	@tests/packaging/abi compare include $(ABI_LIBRARY) $(ABI_BASELINE)
	@echo "PASS packaging/abi"

abi-baseline: abi-library
	@tests/packaging/abi record include $(ABI_LIBRARY) $(ABI_BASELINE)
