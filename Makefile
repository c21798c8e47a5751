# make builds build/irc. CONTRIBUTING.md lists the other targets.

BUILD ?= build
OPTIMIZE ?= -O2 -g
SANITIZE ?=
LLVM_VERSION ?= 19
LLVM_CONFIG ?= llvm-config-$(LLVM_VERSION)
PYTHON ?= python3

LLVM_PREFIX := $(shell $(LLVM_CONFIG) --prefix 2>/dev/null)
LLVM_BIN := $(LLVM_PREFIX)/bin

CPPFLAGS += -I. -I$(BUILD) -isystem $(LLVM_PREFIX)/include -D_POSIX_C_SOURCE=200809L \
	-DIRC_LLVM_BIN='"$(LLVM_BIN)"' -DIRC_RUNTIME_FOLDER='"$(BUILD)/runtime"'
# A row of a table leaves out its trailing zeros.
WARNINGS := -Wall -Wextra -Werror -Wno-missing-field-initializers
ALL_CFLAGS = -std=c11 -pthread -fno-strict-aliasing $(OPTIMIZE) $(SANITIZE) $(CFLAGS)
LDLIBS += -L$(LLVM_PREFIX)/lib -lLLVM-$(LLVM_VERSION) -lisl -ljansson -lzip -lprotobuf-c -lm

FOLDERS := support ir parser passes codegen driver tune cmd
SOURCES := $(filter-out codegen/runtime/% cmd/main.c,$(shell find $(FOLDERS) -name '*.c' | sort))
GENERATED := $(patsubst %.y,$(BUILD)/%.c,$(wildcard parser/*.y)) \
	$(patsubst %.l,$(BUILD)/%.c,$(wildcard parser/*.l)) $(BUILD)/parser/onnx/onnx.pb-c.c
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

$(BUILD)/%.pb-c.c: %.proto
	@mkdir -p $(@D)
	protoc-c --c_out=$(BUILD) $<

# The runtime is built to bitcode for each architecture, with and without CUDA, and embedded in irc.
RUNTIMES := x86_64 aarch64 x86_64_cuda aarch64_cuda
RUNTIME_FLAGS := -std=c11 -O1 -ffreestanding -fPIC -fno-stack-protector -fno-inline-functions
RUNTIME_FLAGS_aarch64 := -mno-outline-atomics
RUNTIME_SOURCES = $(sort $(wildcard codegen/runtime/*.c $(if $(findstring cuda,$*),codegen/runtime/cuda/*.c)))
$(BUILD)/runtime/%.bc: $(shell find codegen/runtime -name '*.[ch]') codegen/dlpack.h \
		support/cache_line.h support/dtype.h
	@mkdir -p $(@:.bc=)
	cd $(@:.bc=) && $(LLVM_BIN)/clang --target=$(*:_cuda=)-linux-gnu $(RUNTIME_FLAGS) \
		$(RUNTIME_FLAGS_$(*:_cuda=)) $(if $(findstring cuda,$*),-DHAS_GPU) $(WARNINGS) \
		-I$(CURDIR) -emit-llvm -c $(abspath $(RUNTIME_SOURCES))
	$(LLVM_BIN)/llvm-link $(patsubst %.c,$(@:.bc=)/%.bc,$(notdir $(RUNTIME_SOURCES))) -o $@
$(BUILD)/runtime/x86_64_half.bc: codegen/runtime/x86_64/half.c
	@mkdir -p $(@D)
	$(LLVM_BIN)/clang --target=x86_64-linux-gnu $(RUNTIME_FLAGS) $(WARNINGS) -emit-llvm -c $< -o $@
$(BUILD)/codegen/llvm/runtime.o: $(RUNTIMES:%=$(BUILD)/runtime/%.bc) $(BUILD)/runtime/x86_64_half.bc

$(filter $(BUILD)/parser/%,$(OBJECTS)) $(BUILD)/tests/fuzz/mutate_onnx.o: | $(GENERATED)

$(BUILD)/tests/%.o: WARNINGS := -Wall
$(BUILD)/tests/%_test: $(BUILD)/tests/%_test.o $(BUILD)/tests/helpers.a $(BUILD)/libirc.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ $(LDLIBS) $(shell pkg-config --libs check) -o $@

# Each run is a target that no file answers to, so that make shares them among the cores.
unit-tests: $(UNIT_TESTS:=.run)
%_test.run: %_test
	@$<

# irc with some passes that are wrong on purpose.
$(BUILD)/irc-faulty: tests/faulty/passes.c passes/registry.c tests/faulty/passes/list.h \
		$(BUILD)/cmd/main.o $(BUILD)/libirc.a
	$(CC) -iquote tests/faulty $(CPPFLAGS) $(ALL_CFLAGS) $(LDFLAGS) $(filter-out %.h,$^) $(LDLIBS) -o $@

# Debian's LLVM 19 has lit only as a script among its sources.
LIT ?= $(or $(wildcard $(LLVM_BIN)/lit),$(PYTHON) $(LLVM_PREFIX)/build/utils/lit/lit.py)
golden-tests: $(BUILD)/irc $(BUILD)/irc-faulty
	$(LIT) -sv -Dbuild=$(abspath $(BUILD)) \
		-Dllvm_bin=$(LLVM_BIN) -Dsanitize='$(SANITIZE)' testdata

.PHONY: bench
bench: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench --irc $(BUILD)/irc --cache $(BUILD)/bench $(BENCH)

.PHONY: bench-tuning
bench-tuning: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/pip install --quiet --disable-pip-version-check -r bench/tuning/requirements.txt
	$(BUILD)/bench-venv/bin/python -m bench.tuning --irc $(BUILD)/irc --cache $(BUILD)/bench $(BENCH)

.PHONY: bench-spaces
bench-spaces: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/pip install --quiet --disable-pip-version-check -r bench/tuning/requirements.txt
	$(BUILD)/bench-venv/bin/python -m bench.tuning.spaces --irc $(BUILD)/irc $(BENCH)

.PHONY: bench-survey
bench-survey: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench.survey --irc $(BUILD)/irc --cache $(BUILD)/bench $(BENCH)

.PHONY: test-exports
test-exports: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/pip install --quiet --disable-pip-version-check -r bench/exports/requirements.txt
	$(BUILD)/bench-venv/bin/python -m bench.exports --irc $(BUILD)/irc --cache $(BUILD)/exports $(EXPORTS)

.PHONY: bench-quantized
bench-quantized: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/pip install --quiet --disable-pip-version-check -r bench/exports/requirements.txt
	$(BUILD)/bench-venv/bin/python -m bench.quantized --irc $(BUILD)/irc --cache $(BUILD)/bench \
		--exports $(BUILD)/exports $(BENCH)

.PHONY: bench-decoders
bench-decoders: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/pip install --quiet --disable-pip-version-check -r bench/decoders/requirements.txt
	$(BUILD)/bench-venv/bin/python -m bench.decoders --irc $(BUILD)/irc --cache $(BUILD)/decoders $(BENCH)

.PHONY: gpu-kit
gpu-kit: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench.gpu_kit.pack --irc $(BUILD)/irc \
		--cache $(BUILD)/bench --output $(BUILD)/gpu-kit.tar.gz $(KIT)

.PHONY: test-gpu-kit bench-gpu-instructions
# The kit's libraries find the simulator under the driver's name, which takes code built with -fPIC.
test-gpu-kit: $(BUILD)/irc $(BUILD)/bench-venv/installed
	@$(MAKE) $(AFRESH) $(BUILD)/pic/libcuda.so.1 BUILD=$(BUILD)/pic OPTIMIZE='-O1 -fPIC'
	$(BUILD)/bench-venv/bin/python -B tests/gpu_kit/kit_test.py $(BUILD) $(KIT)

$(BUILD)/libcuda.so.1: $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/gpu_kit/*.c)) $(BUILD)/libirc.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),--exclude-libs,ALL $^ $(LDLIBS) -o $@

bench-gpu-instructions: $(BUILD)/irc $(BUILD)/nvdisasm-venv/installed
	PATH="$$PATH:$$(echo $(BUILD)/nvdisasm-venv/lib/*/site-packages/nvidia/cu13/bin)" \
		$(PYTHON) -m bench.gpu_kit.count --irc $<

.PHONY: bench-images
bench-images: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench.images --irc $(BUILD)/irc $(BENCH)

.PHONY: bench-figures
bench-figures: $(BUILD)/irc $(BUILD)/bench-venv/installed
	$(BUILD)/bench-venv/bin/python -m bench.figures --irc $(BUILD)/irc $(BENCH)

.PHONY: fuzz-schedules
fuzz-schedules: $(BUILD)/tests/schedule_random_test
	IRC_RANDOM_SCHEDULES=$${IRC_RANDOM_SCHEDULES:-10000} IRC_SCHEDULE_MODULES='$(wildcard $(MODULES))' $<

.PHONY: fuzz-passes
fuzz-passes: $(BUILD)/tests/random_test
	IRC_RANDOM_COUNT=$${IRC_RANDOM_COUNT:-10000} $<

.PHONY: test-python test-interop test-pretrained test-cross test-install
INTEROP_PYTHON := $(BUILD)/interop-venv/bin/python
WITH_TOOLS := PATH="$(abspath $(BUILD)):$(abspath $(BUILD))/interop-venv/bin:$$PATH"
MANUAL_TEST := $(WITH_TOOLS) $(PYTHON) tests/manual.py

PIP_INSTALL_IRC = BUILD=$(BUILD) $(1) -m pip install --quiet --disable-pip-version-check .

test-python test-interop test-pretrained: export IRC_CACHE = $(abspath $(BUILD))/cache

test-python:
	@.ci/install $(BUILD_PACKAGES) python3-venv
	@$(MAKE) $(AFRESH) $(BUILD)/irc
	$(PYTHON) -m venv $(BUILD)/python-venv
	$(call PIP_INSTALL_IRC,$(BUILD)/python-venv/bin/python)
	$(BUILD)/python-venv/bin/python -B tests/python/package_test.py
	PATH="$(abspath $(BUILD))/python-venv/bin:$$PATH" python3 tests/manual.py --needing python

test-interop: $(BUILD)/irc $(BUILD)/interop-venv/installed
	$(call PIP_INSTALL_IRC,$(INTEROP_PYTHON))
	$(INTEROP_PYTHON) -B tests/python/torch_test.py
	$(INTEROP_PYTHON) tests/interop/round_trip.py $< testdata/print/recent_*.ir
	$(INTEROP_PYTHON) tests/interop/operators.py $<
	$(INTEROP_PYTHON) tests/interop/ffi.py $<
	$(INTEROP_PYTHON) tests/interop/lowered.py $<
	$(INTEROP_PYTHON) tests/interop/traces.py $<
	$(INTEROP_PYTHON) tests/interop/kv_cache.py $<
	$(WITH_TOOLS) $(INTEROP_PYTHON) tests/interop/export_checks.py
	@.ci/install cmake
	$(MANUAL_TEST) --needing interop

test-pretrained: $(BUILD)/irc $(BUILD)/interop-venv/installed
	$(call PIP_INSTALL_IRC,$(INTEROP_PYTHON))
	$(WITH_TOOLS) $(INTEROP_PYTHON) tests/interop/pretrained.py $< $(BUILD)/pretrained
	$(MANUAL_TEST) --needing download

.PHONY: bench-torch
bench-torch: $(BUILD)/irc $(BUILD)/interop-venv/installed
	$(call PIP_INSTALL_IRC,$(INTEROP_PYTHON))
	$(INTEROP_PYTHON) -m bench.torch_compile $(BENCH)

CROSS_CALLERS := $(BUILD)/tests/cross/caller-x86_64 $(BUILD)/tests/cross/caller-aarch64
AARCH64 := llvm -mtriple=aarch64-linux-gnu
# CORPUS is a folder of acceptance cases, with their driver in ../tools.
test-cross: export IRC_BUILD = $(abspath $(BUILD))
test-cross: export IRC_TEST_TARGETS = $(AARCH64);$(AARCH64) -mattr=+dotprod;$(AARCH64) -mattr=+i8mm
test-cross: $(BUILD)/irc $(CROSS_CALLERS) $(if $(CORPUS),$(BUILD)/venv/installed)
	$(PYTHON) -B tests/cross/check.py tests/cross/kernels.ir examples/cnn.ir
	$(MANUAL_TEST) --needing cross
	cd $(BUILD)/tests/cross && for kind in matmul groups convolution winograd; do \
		$(WITH_TOOLS) $(PYTHON) $(CURDIR)/testdata/quantize/inputs/products.py $$kind 0 12 || exit; done
	$(if $(CORPUS),$(BUILD)/venv/bin/python $(CORPUS)/../tools/conform run ops kernels --corpus $(CORPUS) \
		--irc tests/cross/emulate.py -t '$(AARCH64)' --flags=--qemu-cpu=cortex-a53)

# SUITE is a program that runs the node tests of the onnx package, and ONNX_TESTS its arguments.
.PHONY: test-onnx
SUITE ?= ../shared/tools/onnx-suite
test-onnx: $(BUILD)/irc $(BUILD)/onnx-venv/installed
	$(BUILD)/onnx-venv/bin/python $(SUITE) --irc $< $(ONNX_TESTS)

$(BUILD)/tests/cross/caller-%: tests/cross/caller.c codegen/dlpack.h | cross-packages
	@mkdir -p $(@D)
	$*-linux-gnu-gcc -O2 $(WARNINGS) -I. $< -o $@

.PHONY: cross-packages
cross-packages:
	@.ci/install python3 qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross

test-install:
	@.ci/install $(BUILD_PACKAGES) dpkg-dev git man-db python3-venv
	tests/install/run $(ROOT)

BUILD_PACKAGES := gcc libc6-dev flex bison llvm-$(LLVM_VERSION)-dev clang-$(LLVM_VERSION) \
	lld-$(LLVM_VERSION) libisl-dev libjansson-dev libzip-dev libprotobuf-c-dev \
	protobuf-c-compiler
TEST_PACKAGES := $(BUILD_PACKAGES) check pkgconf llvm-$(LLVM_VERSION)-tools python3 g++ graphviz parallel
LINT_PACKAGES := $(TEST_PACKAGES) clang-format-$(LLVM_VERSION) clang-tidy-$(LLVM_VERSION) python3-venv
# These targets install packages and then start make afresh, since it asks llvm-config as it starts.
AFRESH = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
.PHONY: demo test sanitize lint lint-sources format docs

demo:
	@.ci/install $(BUILD_PACKAGES)
	@$(MAKE) $(AFRESH) $(BUILD)/examples/cnn_demo
	$(BUILD)/examples/cnn_demo

$(BUILD)/examples/cnn_demo: examples/cnn_demo.c examples/cnn.ir $(BUILD)/irc
	@mkdir -p $(@D)
	$(BUILD)/irc compile examples/cnn.ir -o $(@D)/cnn.o
	$(CC) -O2 $(WARNINGS) -I$(@D) $< $(@D)/cnn.o -fopenmp -lm -o $@

test:
	@.ci/install $(TEST_PACKAGES)
	@$(MAKE) $(AFRESH) --output-sync unit-tests golden-tests

sanitize:
	@$(MAKE) --no-print-directory test BUILD=$(BUILD)/sanitize OPTIMIZE='-O1 -g1' \
		SANITIZE='-fsanitize=address,undefined -fno-sanitize-recover=all'

FUZZ_SECONDS ?= 1200
FUZZ_CHECKS := address,undefined -fno-sanitize-recover=all
.PHONY: fuzz

# The stack is as deep as the one that irc's commands run on.
fuzz:
	@.ci/install $(BUILD_PACKAGES) libclang-rt-$(LLVM_VERSION)-dev python3
	@$(MAKE) --no-print-directory $(BUILD)/fuzz/readers BUILD=$(BUILD)/fuzz OPTIMIZE='-O1 -g1' \
		CC=clang-$(LLVM_VERSION) SANITIZE='-fsanitize=fuzzer-no-link,$(FUZZ_CHECKS)'
	@$(MAKE) $(AFRESH) $(BUILD)/irc
	$(WITH_TOOLS) $(PYTHON) tests/fuzz/seeds.py $(BUILD)/fuzz/inputs
	ulimit -s 262144 && nice $(BUILD)/fuzz/readers -max_total_time=$(FUZZ_SECONDS) -max_len=4096 \
		-timeout=10 -artifact_prefix=$(BUILD)/fuzz/ $(BUILD)/fuzz/inputs

$(BUILD)/readers: tests/fuzz/readers.c tests/fuzz/mutate_onnx.c \
		$(filter $(addprefix $(BUILD)/,support/% ir/% parser/%),$(OBJECTS))
	$(CC) $(CPPFLAGS) $(ALL_CFLAGS) -fsanitize=fuzzer $^ $(filter-out -lLLVM%,$(LDLIBS)) -o $@

C_FILES = $(shell find $(FOLDERS) tests examples bench -name '*.[ch]' | sort)

lint:
	@.ci/install $(LINT_PACKAGES)
	@$(MAKE) $(AFRESH) --keep-going lint-sources

lint-sources: $(BUILD)/venv/installed $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))
	@$(LLVM_BIN)/clang-format --dry-run -Werror $(C_FILES)
	$(PYTHON) tests/check_includes.py
	$(BUILD)/venv/bin/ruff check --quiet
	$(BUILD)/venv/bin/ruff format --check --quiet
	$(BUILD)/venv/bin/mypy bench examples packaging python

# The compiled file stands for the source and every header that it includes.
TIDY = @mkdir -p $(@D); $(LLVM_BIN)/clang-tidy --quiet $< -- $(CPPFLAGS) -std=c11 2>$@.log && \
	mv $@.log $@ || { cat $@.log; false; }
$(BUILD)/%.tidy: %.c $(BUILD)/%.o .clang-tidy
	$(TIDY)
$(BUILD)/codegen/runtime/%.tidy: private CPPFLAGS += -ffreestanding -DHAS_GPU
$(BUILD)/codegen/runtime/%.tidy: codegen/runtime/%.c $(BUILD)/runtime/x86_64.bc .clang-tidy
	$(TIDY)
$(BUILD)/tests/faulty/passes.o $(BUILD)/tests/faulty/passes.tidy: private CPPFLAGS += -iquote tests/faulty
$(BUILD)/examples/cnn_demo.o $(BUILD)/examples/cnn_demo.tidy: private CPPFLAGS += -I$(BUILD)/examples
$(BUILD)/examples/cnn_demo.o: $(BUILD)/examples/cnn_demo
# These include the header of a model that only a download gives, so they get one like it.
PRETRAINED := $(BUILD)/examples/classify $(BUILD)/examples/embed
$(PRETRAINED:=.o) $(PRETRAINED:=.tidy): private CPPFLAGS += -I$(BUILD)/examples
$(PRETRAINED:=.o): $(BUILD)/examples/model.h
$(BUILD)/examples/model.h: $(BUILD)/irc
	@mkdir -p $(@D)
	printf '@R.function\ndef main(x: R.Tensor((1,), "int8")):\n    return x\n' | $< compile - -o $@
$(BUILD)/examples/generate.o $(BUILD)/examples/generate.tidy: private CPPFLAGS += -I$(BUILD)/examples
$(BUILD)/examples/generate.o: $(BUILD)/examples/decoder.h
$(BUILD)/examples/decoder.h: $(BUILD)/irc
	@mkdir -p $(@D)
	printf '@R.function\ndef main(x: R.Tensor((1,), "int8"), past: R.Tensor((1,), "int8")):\n    return x, past\n' | \
		$< compile - --state past=out1 --name decoder -o $@

docs: $(BUILD)/irc
	$< opt --list-passes | awk -f docs/passes.awk > docs/passes.md
	$< opt --list-operators | awk -f docs/operator-table.awk > docs/operator-table.md
	$< opt --list-onnx | LC_ALL=C sort | awk -f docs/onnx-table.awk > docs/onnx-table.md

format: $(BUILD)/venv/installed
	@$(LLVM_BIN)/clang-format -i $(C_FILES)
	$(BUILD)/venv/bin/ruff format --quiet

$(BUILD)/bench-venv/installed: bench/requirements.txt
$(BUILD)/interop-venv/installed: examples/requirements.txt
$(BUILD)/nvdisasm-venv/installed: bench/gpu_kit/requirements.txt
$(BUILD)/onnx-venv/installed: tests/onnx-requirements.txt
$(BUILD)/wheel-venv/installed: packaging/requirements.txt
$(BUILD)/venv/installed: .ci/requirements.txt
$(BUILD)/%/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $^
	@touch $@

include packaging/install.mk

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
