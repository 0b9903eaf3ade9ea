#!/bin/sh
# Runs the tests in another system's Python: tools/platforms.sh windows|arm [PYTEST ARGUMENTS]
# Needs micromamba, and Debian's wine and wine64 or qemu-user-static. Emulation is slow, so time nothing.
set -eu
cd "$(dirname "$0")/.."
system=${1:-}
case $system in
windows)
    conda="--platform win-64"
    wheels="--platform win_amd64 colorama"
    ;;
arm)
    conda="--platform linux-aarch64 sysroot_linux-aarch64=2.28 libstdcxx"
    wheels=$(printf -- '--platform manylinux%s_aarch64 ' 2014 _2_27 _2_28)
    ;;
*)
    echo "usage: $0 windows|arm [PYTEST ARGUMENTS]" >&2
    exit 2
    ;;
esac
shift

folder=${XDG_CACHE_HOME:-$HOME/.cache}/irc-platforms/$system
[ -d "$folder/python" ] || micromamba create -q -y -p "$folder/python" -c conda-forge $conda python=3.11
if [ ! "$folder/packages" -nt pyproject.toml ]; then
    needs=$(python3 -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"])')
    python3 -m pip install -q --upgrade --no-compile --only-binary=:all: --python-version 3.11 \
        --target "$folder/packages" $wheels $needs pytest onnxruntime openvino
    touch "$folder/packages"
fi

export ORT_DISABLE_TELEMETRY=1 OPENVINO_TELEMETRY_OPTOUT=1
export IRC_CACHE="$folder/kernels" PYTHONPYCACHEPREFIX="$folder/bytecode"
if [ "$system" = arm ]; then
    # qemu looks for each file under this root first. onnxruntime crashes on the host's list of processors.
    root=$folder/python/aarch64-conda-linux-gnu/sysroot
    mkdir -p "$root/proc"
    printf 'processor: %d\nCPU implementer: 0x41\nCPU architecture: 8\nCPU part: 0xd0c\n\n' \
        $(seq 0 $(($(nproc --all) - 1))) >"$root/proc/cpuinfo"
    # Tests start Python again, so it must know itself by a script that starts the emulator.
    export PYTHONEXECUTABLE="$folder/python/bin/emulated" PYTHONPATH="$folder/packages:$PWD"
    printf '#!/bin/sh\nexec qemu-aarch64-static -cpu "%s" -L "%s" "%s" "$@"\n' \
        "${ARM_CPU:-neoverse-n1}" "$root" "$folder/python/bin/python3.11" >"$PYTHONEXECUTABLE"
    chmod +x "$PYTHONEXECUTABLE"
    exec "$PYTHONEXECUTABLE" -m pytest -q "$@"
fi
# Wine's own C runtime lacks functions that numpy calls, so conda's comes first.
export WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml="
export WINEPATH="Z:$folder/python;Z:$folder/python/Library/bin" PYTHONPATH="Z:$folder/packages;Z:$PWD"
# Windows Python takes neither a Unix terminal nor a file as its console, so its output goes through a pipe.
exec bash -o pipefail -c 'wine "$@" </dev/null 2>&1 | cat' wine "$folder/python/python.exe" -m pytest -q "$@"
