# The targets that install irc, or pack it for others to install.

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^.define IRC_VERSION "\(.*\)"/\1/p' cmd/main.c)
DOCUMENTS := README.md CONTRIBUTING.md LICENSE bench/README.md bench/tuning/README.md \
	$(filter-out %.awk %/__pycache__,$(wildcard docs/* examples/*))
INSTALLED = $(DESTDIR)$(PREFIX)

.PHONY: install uninstall dist deb

$(BUILD)/irc.1: packaging/manual.awk $(BUILD)/irc
	awk -v irc=$(BUILD)/irc -f $< > $@

install: $(BUILD)/irc $(BUILD)/irc.1
	install -D -m 755 $(BUILD)/irc "$(INSTALLED)/bin/irc"
	install -D -m 644 $(BUILD)/irc.1 "$(INSTALLED)/share/man/man1/irc.1"
	@set -e; for file in $(DOCUMENTS); do install -D -m 644 $$file "$(INSTALLED)/share/doc/irc/$$file"; done

uninstall:
	rm -f "$(INSTALLED)/bin/irc" "$(INSTALLED)/share/man/man1/irc.1"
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
