# Shared by the scripts that build for another platform. It needs micromamba.
# WORK names a folder to keep the downloads and the build in, so that a second run is quick.
root=$(cd "$(dirname "$0")/.." && pwd)
if [ -z "${WORK:-}" ]; then
  WORK=$(mktemp -d)
  trap 'rm -rf "$WORK"' EXIT
fi
mkdir -p "$WORK/source"
WORK=$(cd "$WORK" && pwd)
(cd "$root" && git ls-files -z --cached --others --exclude-standard |
  xargs -0 cp --parents --preserve=timestamps -t "$WORK/source")
cd "$WORK/source"
rm -rf dist

[ -d "$WORK/tools" ] || "${PYTHON:-python3}" -m venv "$WORK/tools"
python=$WORK/tools/bin/python
"$python" -m pip install --quiet --upgrade build setuptools Cython numpy
version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')

# fetch_python FOLDER CONDA_PLATFORM: the same version of Python as the one that builds.
fetch_python() {
  [ -d "$1" ] || micromamba create --yes --quiet -p "$1" --platform "$2" -c conda-forge "python=$version"
}

# fetch_packages FOLDER WHEEL_PLATFORM PACKAGE...
fetch_packages() {
  "$python" -m pip install --quiet --no-compile --only-binary=:all: --target "$1" --platform "${@:2}"
}

# build_wheel PLATFORM SUFFIX: leaves it in dist/. CC, LDSHARED and CFLAGS say how.
build_wheel() {
  _PYTHON_HOST_PLATFORM=$1 SETUPTOOLS_EXT_SUFFIX=$2 "$python" -m build --wheel --no-isolation \
    >"$WORK/build.log" 2>&1 || { cat "$WORK/build.log"; exit 1; }
}
