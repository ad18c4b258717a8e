# shellcheck shell=bash disable=SC2154
# The stages of .ci/platforms that run the Python tests under QEMU and Wine. They take long, so
# what they install and log goes to the folder KEEP, if one is named, and a later run skips
# the parts of the suite that have passed there.

emulated_version=3.12

use_qemu() {
    need aarch64-linux-gnu-gcc qemu-aarch64
    # QEMU's default CPU has SVE and pointer authentication, which are slow to emulate.
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=neoverse-n1
    cross=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64)
}

use_wine() {
    need x86_64-w64-mingw32-gcc wine
    # Wine's own C runtime lacks crealf, which NumPy needs, so Microsoft's is preferred.
    export WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"
    export WINEPREFIX=${KEEP:-$work}/wine WINEDEBUG=-all
    trap 'wineserver --wait' EXIT
    wineboot --init &>/dev/null
    cross=(-DCMAKE_SYSTEM_NAME=Windows -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc
        -DCMAKE_CROSSCOMPILING_EMULATOR=wine)
}

# install_python CONDA_PLATFORM UV_PLATFORM REQUIREMENT...: into $place/python and $site.
install_python() {
    need micromamba
    [[ -d $place/python ]] || quietly micromamba create --yes --platform "$1" \
        --prefix "$place/python" --channel conda-forge "python=$emulated_version"
    quietly uv pip install --target "$site" --only-binary :all: --python-platform "$2" \
        --python-version $emulated_version --requirements pyproject.toml "${@:3}"
}

# install_package COMPILER EXTENSION [FLAGS]: and a copy of the checkout, as $place/project.
install_package() {
    local library=$work/${place##*/}-c
    build_c "$library" "${cross[@]}"
    cython src/rapidhmm/_core.pyx -o "$place/_core.c"
    rm -rf "$site/rapidhmm" "$place/project"
    mkdir "$place/project"
    git ls-files -z | xargs -0 cp -P --parents -t "$place/project"
    cp -r "$place/project/src/rapidhmm" "$site"
    quietly "$1" -O0 -shared -fPIC -DNDEBUG -DPy_LIMITED_API=0x030B0000 -Icsrc/include \
        "$place/_core.c" "$library/csrc/librapidhmm.a" "${@:3}" -o "$site/rapidhmm/$2"
}

leave_out() { PYTEST_ADDOPTS+=" --deselect $1"; }

# test_in_parts PYTHON...: a run of pytest for each folder or file in TESTS, or at the top of tests/.
test_in_parts() {
    local part log broken=""
    cd "$place/project" || return
    mkdir -p "$place/passed" "$place/failed"
    unset PYTHONPYCACHEPREFIX
    export PYTEST_ADDOPTS+=" -o faulthandler_timeout=1200 -o faulthandler_exit_on_timeout=true"
    # On Wine, Python needs pipes for its three standard streams.
    : | "$@" -c 'import rapidhmm; rapidhmm.show_config()' 2>&1 | cat
    for part in ${TESTS:-$(find tests -name 'test_*.py' | cut -d/ -f1,2 | sort -u)}; do
        log=${part//\//-}.log
        if [[ -f $place/passed/$log ]]; then
            echo "$part, in an earlier run: $(grep '^==' "$place/passed/$log" | tail -n 1)"
        # pytest ends with 5 where every file has skipped itself, and so does a crash on Wine.
        elif (: | "$@" -m pytest -v --tb=short "$part" 2>&1 | cat >"$place/failed/$log") ||
            { (($? == 5)) && grep -qE '^=+ .* in [0-9.]+s' "$place/failed/$log"; }; then
            mv "$place/failed/$log" "$place/passed"
            echo "$part: $(grep '^==' "$place/passed/$log" | tail -n 1)"
        else
            grep -vE ' (PASSED|SKIPPED) ' "$place/failed/$log"
            broken+=" $part"
        fi
    done
    [[ -z $broken ]] || fail "The tests failed in$broken."
}

stage_aarch64_python() {
    local place=${KEEP:-$work}/aarch64-python
    local site=$place/python/lib/python$emulated_version/site-packages
    use_qemu
    # That release of PyTorch comes without CUDA for Arm.
    install_python linux-aarch64 aarch64-manylinux_2_28 --extra test torch==2.9.1
    install_package aarch64-linux-gnu-gcc _core.abi3.so -lm \
        -I"$place/python/include/python$emulated_version"
    # This script becomes sys.executable, so that the tests can start another Python.
    local python=$place/python/bin/emulated
    # shellcheck disable=SC2016
    printf '#!/bin/sh\nexec qemu-aarch64 -0 "$0" "${0%%/*}/python%s" "$@"\n' $emulated_version >"$python"
    chmod +x "$python"
    # QEMU 7 can abort when a child of a process with threads starts its own.
    leave_out tests/test_production.py::test_a_forked_child_works_on_threads_after_its_parent_has
    test_in_parts "$python"
}

# Functions of Windows that Wine 8 does not have, and that Python or the peers would call.
avoid_what_wine_lacks() {
    # For `platform` and `shutil`, which both have another way.
    echo 'import sys, _winapi; sys.modules["_wmi"] = None; del _winapi.CopyFile2' >"$site/wine.pth"
    # For PyTorch's OpenMP, which would ask about NUMA.
    export KMP_AFFINITY=disabled
    # For polars, as Rust takes its random bytes from here.
    x86_64-w64-mingw32-gcc -shared -xc - -ladvapi32 -o "$place/python/bcryptprimitives.dll" <<'END'
unsigned char SystemFunction036(void *bytes, unsigned long size);
int ProcessPrng(void *bytes, unsigned long long size) { return SystemFunction036(bytes, size); }
END
}

stage_windows_python() {
    # Before 3.13, Dask waits for Windows' coarse clock to repeat a value, which Wine's never does.
    local place=${KEEP:-$work}/windows-python emulated_version=3.13
    local site=$place/python/Lib/site-packages
    use_wine
    install_python win-64 x86_64-pc-windows-msvc --extra test torch==2.13.0
    # NumPy is built with MSVC, whose long double has 64 bits.
    install_package x86_64-w64-mingw32-gcc _core.pyd -static-libgcc -mlong-double-64 \
        -I"$place/python/include" "$place/python/python3.dll"
    avoid_what_wine_lacks
    export WINEPATH=$place/python/Library/bin
    # On Wine, PyTorch crashes on any exception in a backward pass, with or without rapidhmm.
    leave_out tests/torch/test_torch_chains.py::test_a_second_derivative_is_refused
    test_in_parts wine "$place/python/python.exe"
}
