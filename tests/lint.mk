# Rules for `make lint` and `make format`.

CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy

CODE_DIRS := $(wildcard include src tests examples)
FILES ?= $(sort $(shell find $(CODE_DIRS) -name '*.[ch]'))
SHELL_SCRIPTS = $(shell grep -rIlE '^.!.*[/ ](ba)?sh$$' .ci $(CODE_DIRS))
HEADER_CHECK = -Iinclude $(call pkg,--cflags librabbitmq) -Wall -Wextra -Wpedantic -Werror -fsyntax-only

.PHONY: lint lint-format lint-tidy lint-shell lint-header format

lint:
	@$(SCRIPTS)/packages build cli test examples lint
	@$(MAKE) --no-print-directory lint-format lint-shell lint-header lint-tidy

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FILES)

lint-tidy:
	@printf '%s\n' $(filter %.c,$(FILES)) | xargs -r -P "$$(nproc)" -I{} $(CLANG_TIDY) --quiet {} -- \
		$(BASE_CFLAGS) -Isrc -Itests $(call pkg,--cflags cmocka $(CLI_PKGS)) -fno-caret-diagnostics

lint-shell:
	shellcheck -x $(SHELL_SCRIPTS)

lint-header:
	$(CC) -std=c99 $(HEADER_CHECK) -x c include/rmqretry.h
	$(CXX) -std=c++11 $(HEADER_CHECK) -x c++ include/rmqretry.h

format:
	@$(CLANG_FORMAT) -i $(FILES)
