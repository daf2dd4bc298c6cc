ABI_BASELINE := tests/packaging/librmqretry.abi
# Its own build, since the comparison needs debug information whatever CFLAGS says.
ABI_BUILD := BUILD=$(BUILD)/abi CC=gcc CFLAGS='-O0 -g' LDFLAGS= SANITIZE=
ABI_LIBRARY := $(BUILD)/abi/$(notdir $(SHARED))

.PHONY: test-install test-packaging test-systems abi-library abi-check abi-check-rules abi-baseline

test-packaging: private RELEASE_CHECKS := --every-way
test-packaging: private RELEASE_TOOLS := g++ clang cmake meson

test-install test-packaging:
	@$(SCRIPTS)/packages build cli broker git $(RELEASE_TOOLS)
	@tests/packaging/check-amalgamate
	@+BUILD=$(BUILD) tests/packaging/check-install
	@+tests/packaging/check-release $(RELEASE_CHECKS)

# conda-forge's copy of glibc 2.28, which is RHEL 8's.
OLD_GLIBC_PREFIX ?= $(abspath $(BUILD)/glibc-2.28)

$(OLD_GLIBC_PREFIX):
	micromamba create -q -y -p $@ -c conda-forge sysroot_linux-64=2.28

test-systems: $(OLD_GLIBC_PREFIX)
	@$(SCRIPTS)/packages build cli musl-tools
	@+BUILD=$(BUILD) tests/packaging/check-systems $</x86_64-conda-linux-gnu/sysroot

abi-library:
	@$(SCRIPTS)/packages build abigail-tools python3
	@$(MAKE) $(SUBMAKE_FLAGS) -s $(ABI_BUILD) all

abi-check-rules:
	@$(SCRIPTS)/packages build abigail-tools python3
	@tests/packaging/check-abi-rules

abi-check: abi-library
	@tests/packaging/abi compare include $(ABI_LIBRARY) $(ABI_BASELINE)
	@echo "PASS packaging/abi"

abi-baseline: abi-library
	@tests/packaging/abi record include $(ABI_LIBRARY) $(ABI_BASELINE)
