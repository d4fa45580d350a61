#!/usr/bin/env bash
# setup.sh PYTHON FOLDER: makes FOLDER/python, an AArch64 Python with Sunsu, which runs under qemu.
#
# It is for Debian on x86-64. It needs no root, and changes nothing outside FOLDER. PYTHON needs pip.
set -euo pipefail
python=$1
project=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$2"
folder=$(cd "$2" && pwd)

# unpack ARCHITECTURE PACKAGE...: apt gets a state of its own, in which nothing is installed.
unpack() {
    local state=$folder/apt-$1 root=$folder/$1
    local options=(
        -qq -o "APT::Architecture=$1" -o "APT::Architectures::=$1" -o Acquire::Languages=none
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status"
        -o "Dir::Cache=$state" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
    )
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$root"
    touch "$state/status"
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends "${@:2}"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -rf "$state"
}

unpack amd64 qemu-user-static &
emulator=$!
unpack arm64 python3 libstdc++6
# Since Debian 13, no package has /lib, where programs look for their loader.
[ -e "$folder/arm64/lib" ] || ln -s usr/lib "$folder/arm64/lib"
version=$(readlink "$folder/arm64/usr/bin/python3")

"$python" -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    < "$project/pyproject.toml" > "$folder/requirements.txt"
"$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --upgrade \
    --target "$folder/site" --no-compile --no-warn-conflicts --only-binary=:all: \
    --python-version "${version#python}" --platform=manylinux{2014,_2_{27,28,34}}_aarch64 \
    --requirement "$folder/requirements.txt"
wait $emulator

# With -0, sys.executable is this script, so child processes are emulated too.
cat > "$folder/python" <<SCRIPT
#!/bin/sh
unset PYTHONDONTWRITEBYTECODE
export PYTHONHOME="$folder/arm64/usr" PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}$project/src:$folder/site"
exec "$folder/amd64/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/arm64" \\
    -0 "$folder/python" "$folder/arm64/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$folder/python"
