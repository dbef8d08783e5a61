# What .ci/windows and .ci/arm share. They keep what they set up under build/.
set -euo pipefail
cd "$(dirname "$0")/.."

python_version=3.13
unset PYTHONDONTWRITEBYTECODE # every interpreter that a test starts would compile Numba anew

# install_debian_packages NAME...
install_debian_packages() {
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]; then
        return
    fi
    local sudo=$([[ $EUID == 0 ]] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# install_python FOLDER CONDA_PLATFORM
install_python() {
    rm -rf "$1"
    micromamba create -qy -p "$1" --platform "$2" -c conda-forge "python=$python_version"
}

# install_wheels SITE_PACKAGES PIP_ARGUMENT...
# Only the pytest plugin's entry point is kept of nballoc, since the tests run on this checkout.
install_wheels() {
    python3 -m pip install -qq --no-warn-conflicts --no-compile --only-binary=:all: --python-version "$python_version" \
        --target "$@" '.[test]'
    rm -r "$1/nballoc" "$1/_nballoc_pytest.py"
}
