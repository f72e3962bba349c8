#!/bin/sh
# Puts an emulated Arm board into .venv/arm, for tests/arm. It needs Debian's apt, but not root.
set -eu
cd "$(dirname "$0")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".[cross]"
board=$PWD/.venv/arm
[ ! -x "$board/qemu" ] || exit 0
rm -rf "$board"

# unpack ARCHITECTURE FOLDER PACKAGE...: with all that they depend on, and apart from the system's own packages.
unpack() {
    architecture=$1 folder=$2 work=$board/apt
    shift 2
    mkdir -p "$work/lists/partial" "$work/archives/partial" "$folder/usr/lib"
    ln -s usr/lib "$folder/lib"
    : >"$work/status"
    for action in update "install --download-only --no-install-recommends $*"; do
        apt-get -qq --yes -o "Dir::State=$work" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work" \
            -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" \
            -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1 -o Acquire::Retries=3 $action
    done
    for package in "$work"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$folder"
    done
    rm -r "$work"
}
unpack "$(dpkg --print-architecture)" "$board/tools" qemu-user-static
unpack arm64 "$board/root" python3 libstdc++6

# What docs/devices.md installs on a board, which has no Numba; and what the tests import.
version=$(readlink "$board/root/usr/bin/python3" | sed s/python//)
.venv/bin/python -m pip install --quiet --target "$board/packages" --python-version "$version" --only-binary :all: \
    --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
    charset-normalizer circle-schema "flatbuffers<1000" lazy-loader numpy platformdirs tabulate tqdm \
    hypothesis pillow pytest
ln -s tools/usr/bin/qemu-aarch64-static "$board/qemu"
