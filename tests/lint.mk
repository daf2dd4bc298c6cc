# Rules for `make lint` and `make format`.

CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy

CODE_DIRS := $(wildcard include src tests examples)
FILES ?= $(sort $(shell find $(CODE_DIRS) -name '*.[ch]' -o -name '*.[ch]pp'))
SHELL_SCRIPTS = $(shell grep -rIlE '^.!.*[/ ](ba)?sh$$' .ci $(CODE_DIRS))
PYTHON_SCRIPTS = $(sort $(shell find $(CODE_DIRS) -name '*.py'; grep -rIl '^.!.*python' $(CODE_DIRS)))
HEADER_CHECK = -Iinclude $(call pkg,--cflags librabbitmq) -Wall -Wextra -Wpedantic -Werror -fsyntax-only

.PHONY: lint lint-format lint-tidy lint-shell lint-python lint-header lint-layers format

lint:
	@$(SCRIPTS)/packages build cli test examples lint
	@$(MAKE) --no-print-directory lint-format lint-shell lint-python lint-header lint-layers lint-tidy

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FILES)

# The static analyzer is nine tenths of clang-tidy's time. Without DEEP=1 it leaves the tests out,
# and gives up on a function after fewer steps than its own limit of 225,000.
ifndef DEEP
TIDY_DEPTH := -Xclang -analyzer-config -Xclang max-nodes=4000
TIDY_OF_TESTS := '--checks=-clang-analyzer-*'
endif

# tidy FILES, OPTIONS, COMPILER_FLAGS
tidy = printf '%s\n' $(1) | xargs -r -P "$$(nproc)" -I{} $(CLANG_TIDY) --quiet $(2) {} -- $(3) \
	$(TIDY_DEPTH) -Isrc -Itests $(call pkg,--cflags cmocka libpq $(CLI_PKGS)) -fno-caret-diagnostics

lint-tidy:
	@status=0; \
	$(call tidy,$(filter-out tests/%,$(filter %.c,$(FILES))),,$(BASE_CFLAGS)) || status=1; \
	$(call tidy,$(filter tests/%.c,$(FILES)),$(TIDY_OF_TESTS),$(BASE_CFLAGS)) || status=1; \
	$(call tidy,$(filter %.cpp,$(FILES)),,$(BASE_CXXFLAGS)) || status=1; \
	exit $$status

lint-python:
	@flake8 --max-line-length 100 --extend-ignore E203 $(PYTHON_SCRIPTS)

# The command is a user of the public API, so whatever it can do, a program can. The compiler says
# what was included, however the include was spelt.
lint-layers:
	@headers=$$($(CC) -MM $(BASE_CFLAGS) -Isrc $(call pkg,--cflags $(CLI_PKGS)) $(CLI_SRC)) && \
	! printf '%s\n' $$headers | grep '\.h$$' | xargs realpath --relative-base=. | sort -u | \
		grep -vE '^(/|include/|src/cli/)' | sed 's|^|src/cli must not include |' | grep .
	@! grep -H '^.include "core/' src/guards/* # a guard knows nothing of the inbox
	@# A source file and its header count as one. tsort names any that include each other in a circle.
	@grep -H '^.include "' $(wildcard src/core/* src/guards/* src/policy/* src/runtime/*) | \
		sed -E 's|^src/(.*)\.[ch]:.include "(.*)\.h".*|\1 \2|' | tsort >/dev/null

lint-shell:
	shellcheck -x $(SHELL_SCRIPTS)

lint-header:
	$(CC) -std=c99 $(HEADER_CHECK) -x c include/rmqretry.h
	$(CXX) -std=c++11 $(HEADER_CHECK) -x c++ include/rmqretry.h
	$(CXX) -std=c++17 $(HEADER_CHECK) -x c++ include/rmqretry.hpp
	$(CXX) -std=c++20 $(HEADER_CHECK) -x c++ include/rmqretry.hpp

format:
	@$(CLANG_FORMAT) -i $(FILES)
