# `make` builds the libraries, `make cli` the command. docs/testing.md covers the other targets.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

version_part = $(shell sed -n 's/^.define RMQR_VERSION_$(1)  *\([0-9]*\).*/\1/p' include/rmqretry.h)
MAJOR := $(call version_part,MAJOR)
VERSION := $(MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)
SONAME := librmqretry.so.$(MAJOR)

# Expanded late: `make test` and `make demo` may have to install pkg-config first.
pkg = $(shell $(PKG_CONFIG) $(1))
LIB_PKGS := librabbitmq libssl libcrypto
CLI_PKGS := jansson libmicrohttpd libcurl libpcre2-8 zlib
LIB_LDLIBS = $(call pkg,--libs $(LIB_PKGS)) $(LDLIBS)

WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
BASE_CFLAGS = -std=c11 -D_GNU_SOURCE -Iinclude $(call pkg,--cflags $(LIB_PKGS)) $(WARNINGS)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
BUILD_FLAGS = -pthread $(SANITIZER) $(if $(WERROR),-Werror) $(CPPFLAGS) $(CFLAGS)
COMPILE = $(CC) $(BASE_CFLAGS) $(BUILD_FLAGS)
# Only tests and lint compile C++.
BASE_CXXFLAGS = -std=c++17 -Iinclude $(call pkg,--cflags $(LIB_PKGS)) \
	$(filter-out %-prototypes,$(WARNINGS))
LINK = $(CC) -pthread $(SANITIZER) $(CFLAGS) $(LDFLAGS)

CLI_SRC := $(wildcard src/cli/*.c src/cli/*/*.c)
LIB_SRC := $(filter-out $(CLI_SRC),$(wildcard src/*/*.c))
CLI_OBJ := $(CLI_SRC:%.c=$(BUILD)/%.o)
LIB_OBJ := $(LIB_SRC:%.c=$(BUILD)/%.o)
STATIC := $(BUILD)/librmqretry.a
SHARED := $(BUILD)/librmqretry.so.$(VERSION)
CLI := $(BUILD)/rmqretry
HEADERS := $(wildcard include/*)
MAN1 := $(wildcard docs/man/*.1)
MAN3 := $(wildcard docs/man/*.3)

.PHONY: all cli install install-cli uninstall amalgamation dist clean FORCE
.DELETE_ON_ERROR:

all: $(STATIC) $(SHARED)
cli: $(CLI)

# Rewrites the target only when the text differs, so that a change of flags or files rebuilds.
remember = @mkdir -p $(@D); text='$(subst ','\'',$(1))'; \
	printf '%s\n' "$$text" | cmp -s - $@ || printf '%s\n' "$$text" >$@

$(BUILD)/flags: FORCE
	$(call remember,$(COMPILE) $(LINK) $(LIB_LDLIBS))

$(BUILD)/sources: FORCE
	$(call remember,$(LIB_SRC) $(CLI_SRC))

$(LIB_OBJ): private OBJ_CFLAGS = -Isrc -fPIC -fvisibility=hidden
$(CLI_OBJ): private OBJ_CFLAGS = -Isrc $(call pkg,--cflags $(CLI_PKGS))

$(BUILD)/%.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(COMPILE) $(OBJ_CFLAGS) -MMD -MP -c $< -o $@

$(STATIC): $(LIB_OBJ) $(BUILD)/sources
	rm -f $@
	$(AR) rcs $@ $(LIB_OBJ)

$(SHARED): $(LIB_OBJ) $(BUILD)/sources
	$(LINK) -shared -Wl,-soname,$(SONAME) -o $@ $(LIB_OBJ) $(LIB_LDLIBS)
	ln -sf $(@F) $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $(BUILD)/librmqretry.so

$(CLI): $(CLI_OBJ) $(STATIC)
	$(LINK) -o $@ $^ $(call pkg,--libs $(CLI_PKGS)) $(LIB_LDLIBS)

under_prefix = $(patsubst $(PREFIX)/%,$${prefix}/%,$(1))
install_man = $(if $(2),install -D -m 644 -t "$(DESTDIR)$(MANDIR)/$(1)" $(2))

# Under LIBDIR. Each is made from the template of its name in pkgconfig/.
PACKAGE_FILES := pkgconfig/rmqretry.pc cmake/rmqretry/rmqretry-config.cmake \
	cmake/rmqretry/rmqretry-config-version.cmake
FILL_IN = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@MAJOR@|$(MAJOR)|' -e 's|@PREFIX@|$(PREFIX)|' \
	-e 's|@LIBDIR@|$(call under_prefix,$(LIBDIR))|' \
	-e 's|@INCLUDEDIR@|$(call under_prefix,$(INCLUDEDIR))|' \
	-e 's|@ABSOLUTE_LIBDIR@|$(abspath $(LIBDIR))|' \
	-e 's|@ABSOLUTE_INCLUDEDIR@|$(abspath $(INCLUDEDIR))|'

install: all
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" $(HEADERS)
	install -d "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(LIBDIR)/cmake/rmqretry"
	install -m 644 $(STATIC) $(SHARED) "$(DESTDIR)$(LIBDIR)"
	ln -sf $(notdir $(SHARED)) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/librmqretry.so"
	for file in $(PACKAGE_FILES); do \
		$(FILL_IN) "pkgconfig/$${file##*/}.in" >"$(DESTDIR)$(LIBDIR)/$$file" && \
		chmod 644 "$(DESTDIR)$(LIBDIR)/$$file" || exit; \
	done
	$(call install_man,man3,$(MAN3))
	@# Without this the loader does not find a new library in /usr/local/lib.
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig || true; fi

BASH_COMPLETION = $(PREFIX)/share/bash-completion/completions/rmqretry
ZSH_COMPLETION = $(PREFIX)/share/zsh/site-functions/_rmqretry
install_completion = script=$$(env -u RMQRETRY_URL $(CLI) completion $(1)) && \
	printf '%s\n' "$$script" | install -D -m 644 /dev/stdin "$(DESTDIR)$(2)"

install-cli: $(CLI)
	install -D -m 755 -t "$(DESTDIR)$(BINDIR)" $(CLI)
	$(call install_man,man1,$(MAN1))
	$(call install_completion,bash,$(BASH_COMPLETION))
	$(call install_completion,zsh,$(ZSH_COMPLETION))

INSTALLED = $(HEADERS:include/%=$(INCLUDEDIR)/%) $(BINDIR)/rmqretry \
	$(BASH_COMPLETION) $(ZSH_COMPLETION) \
	$(addprefix $(LIBDIR)/,$(notdir $(STATIC) $(SHARED)) $(SONAME) librmqretry.so $(PACKAGE_FILES)) \
	$(MAN1:docs/man/%=$(MANDIR)/man1/%) $(MAN3:docs/man/%=$(MANDIR)/man3/%)

uninstall:
	rm -f $(INSTALLED:%="$(DESTDIR)%")

AMALGAMATION := $(BUILD)/amalgamation
AMALGAMATE := LC_ALL=C awk -f pkgconfig/amalgamate.awk

# The whole library as one source file and its headers, for other projects to compile.
amalgamation:
	@rm -rf $(AMALGAMATION) && mkdir -p $(AMALGAMATION)
	@for file in pkgconfig/amalgamation/*.in; do \
		$(FILL_IN) $$file >$(AMALGAMATION)/$$(basename $$file .in) || exit; \
	done
	$(AMALGAMATE) include/rmqretry.h >$(AMALGAMATION)/rmqretry.h
	@$(AMALGAMATE) -v shipped=rmqretry.h $(sort $(LIB_SRC)) >>$(AMALGAMATION)/rmqretry.c
	cp LICENSE $(filter %.hpp,$(HEADERS)) $(AMALGAMATION)

DIST := rmqretry-$(VERSION)

# The last commit, and the amalgamation of that commit.
dist:
	@rm -rf $(BUILD)/dist && mkdir -p $(BUILD)/dist
	git archive --prefix=$(DIST)/ HEAD | tar -x -C $(BUILD)/dist
	$(MAKE) -s -C $(BUILD)/dist/$(DIST) BUILD=. amalgamation
	tar -czf $(BUILD)/$(DIST).tar.gz -C $(BUILD)/dist --owner=0 --group=0 --sort=name \
		--mtime=@$$(git log -1 --format=%ct) $(DIST)
	@rm -rf $(BUILD)/dist

clean:
	rm -rf $(BUILD)

include tests/tests.mk tests/lint.mk
-include $(wildcard tests/*/*.mk examples/*.mk)
-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d $(BUILD)/*/*/*/*.d)
