# The targets that install irc, or pack it for others to install.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^.define IRC_VERSION "\(.*\)"/\1/p' cmd/main.c)
DOCUMENTS := README.md CONTRIBUTING.md LICENSE bench/README.md bench/tuning/README.md \
	$(filter-out %.awk %/__pycache__,$(wildcard docs/* examples/*))
INSTALLED = $(DESTDIR)$(PREFIX)
COMPLETION = $(INSTALLED)/share/bash-completion/completions/irc

.PHONY: install uninstall dist deb wheel wheel-tools

$(BUILD)/irc.1: packaging/manual.awk $(BUILD)/irc
	awk -v irc=$(BUILD)/irc -f $< > $@

$(BUILD)/irc.bash: $(BUILD)/irc
	$< --completion > $@

install: $(BUILD)/irc $(BUILD)/irc.1 $(BUILD)/irc.bash
	install -D -m 755 $(BUILD)/irc "$(INSTALLED)/bin/irc"
	install -D -m 644 $(BUILD)/irc.1 "$(INSTALLED)/share/man/man1/irc.1"
	install -D -m 644 $(BUILD)/irc.bash "$(COMPLETION)"
	@set -e; for file in $(DOCUMENTS); do install -D -m 644 $$file "$(INSTALLED)/share/doc/irc/$$file"; done

uninstall:
	rm -f "$(INSTALLED)/bin/irc" "$(INSTALLED)/share/man/man1/irc.1" "$(COMPLETION)"
	rm -rf "$(INSTALLED)/share/doc/irc"

# The source as it was last committed.
dist:
	@mkdir -p $(BUILD)
	git archive --prefix=irc-$(VERSION)/ -o $(BUILD)/irc-$(VERSION).tar.gz HEAD

deb:
	@.ci/install $(BUILD_PACKAGES) dpkg-dev
	rm -rf $(BUILD)/deb
	@$(MAKE) $(AFRESH) install DESTDIR=$(BUILD)/deb/debian/irc PREFIX=/usr
	packaging/make-deb $(BUILD)/deb $(VERSION) $(LLVM_VERSION)

# What the wheel holds beside its Python: irc, and all that it needs to make and load a library.
# start.o has what a C compiler adds to a shared library.
WHEEL_TOOLS := $(BUILD)/wheel-tools
compiler_file = $(shell $(CC) -print-file-name=$(1))
wheel-tools: $(BUILD)/irc
	install -D -s -t $(WHEEL_TOOLS) $< $(LLVM_BIN)/ld.lld $(LLVM_BIN)/llvm-ar
	install -m 644 $(call compiler_file,libgomp.so.1) $(WHEEL_TOOLS)
	$(LLVM_BIN)/ld.lld -r -u pthread_atfork -o $(WHEEL_TOOLS)/start.o \
		$(foreach name,crti.o crtbeginS.o libc_nonshared.a crtendS.o crtn.o,$(call compiler_file,$(name)))

# auditwheel adds the shared libraries that those programs use.
WHEEL_PYTHON := $(abspath $(BUILD))/wheel-venv/bin
wheel:
	@.ci/install $(BUILD_PACKAGES) python3-venv
	@$(MAKE) $(AFRESH) $(BUILD)/irc $(BUILD)/wheel-venv/installed
	rm -rf $(BUILD)/wheel-draft $(BUILD)/irc_compiler-*.whl
	BUILD=$(BUILD) $(WHEEL_PYTHON)/python -m build --wheel --outdir $(BUILD)/wheel-draft
	PATH="$(WHEEL_PYTHON):$$PATH" auditwheel repair --wheel-dir $(BUILD) $(BUILD)/wheel-draft/*.whl
