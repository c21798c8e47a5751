# make builds build/irc. The README lists the other targets.

BUILD ?= build
OPTIMIZE ?= -O2 -g
SANITIZE ?=
LLVM_VERSION ?= 19
LLVM_CONFIG ?= llvm-config-$(LLVM_VERSION)
PYTHON ?= python3

LLVM_PREFIX := $(shell $(LLVM_CONFIG) --prefix 2>/dev/null)
LLVM_BIN := $(LLVM_PREFIX)/bin

CPPFLAGS += -I. -I$(BUILD) -isystem $(LLVM_PREFIX)/include -D_POSIX_C_SOURCE=200809L \
	-DIRC_LLVM_BIN='"$(LLVM_BIN)"'
WARNINGS := -Wall -Wextra -Werror
ALL_CFLAGS = -std=c11 -pthread -fno-strict-aliasing $(OPTIMIZE) $(SANITIZE) $(CFLAGS)
LDLIBS += -L$(LLVM_PREFIX)/lib -lLLVM-$(LLVM_VERSION) -lisl -ljansson -lzip -lm

FOLDERS := support ir parser passes codegen cmd
SOURCES := $(filter-out codegen/runtime/% cmd/main.c,$(shell find $(FOLDERS) -name '*.c' | sort))
GENERATED := $(patsubst %.y,$(BUILD)/%.c,$(wildcard parser/*.y)) \
	$(patsubst %.l,$(BUILD)/%.c,$(wildcard parser/*.l))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(GENERATED:.c=.o)
TEST_HELPERS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out %_test.c,$(wildcard tests/*.c)))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/*_test.c))

.PHONY: all unit-tests golden-tests clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/irc

$(BUILD)/irc: $(BUILD)/cmd/main.o $(BUILD)/libirc.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) -o $@

$(BUILD)/libirc.a $(BUILD)/tests/helpers.a:
	@rm -f $@
	@$(AR) qcs $@ $^
$(BUILD)/libirc.a: $(OBJECTS)
$(BUILD)/tests/helpers.a: $(TEST_HELPERS)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(ALL_CFLAGS) $(WARNINGS) -MMD -MP -c $< -o $@

$(BUILD)/%.o: $(BUILD)/%.c
	$(CC) $(CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/%.c: %.y
	@mkdir -p $(@D)
	bison -Wall -Werror --header=$(@:.c=.h) -o $@ $<

$(BUILD)/%.c: %.l
	@mkdir -p $(@D)
	flex --header-file=$(@:.c=.h) -o $@ $<

$(filter $(BUILD)/parser/%,$(OBJECTS)): | $(GENERATED)

$(BUILD)/tests/%.o: WARNINGS := -Wall
$(BUILD)/tests/%_test: $(BUILD)/tests/%_test.o $(BUILD)/tests/helpers.a $(BUILD)/libirc.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) $(shell pkg-config --libs check) -o $@

unit-tests: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

golden-tests: $(BUILD)/irc
	$(PYTHON) $(LLVM_PREFIX)/build/utils/lit/lit.py -sv -Dbuild=$(abspath $(BUILD)) \
		-Dllvm_bin=$(LLVM_BIN) testdata

.PHONY: bench
bench: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench --irc $(BUILD)/irc --cache $(BUILD)/bench $(BENCH)

$(BUILD)/bench-venv/installed: bench/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	@touch $@

.PHONY: test-interop
test-interop: $(BUILD)/irc $(BUILD)/interop-venv/installed
	$(BUILD)/interop-venv/bin/python tests/interop/round_trip.py $< testdata/print/recent_*.ir

$(BUILD)/interop-venv/installed: tests/interop/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $<
	@touch $@

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
