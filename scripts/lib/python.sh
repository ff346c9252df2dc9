# shellcheck shell=bash
# Provides packages from PyPI, in virtual environments under .deps/.

# shellcheck source=scripts/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

python_packages=(python3 python3-venv ca-certificates)

# The distribution's Python and its own pip. An unpacked venv module cannot find that pip, so it
# is run straight from its wheel.
create_venv() {
  local folder=$1 python wheel
  for python in {/usr,"$tstore_root/usr"}/bin/python3; do
    for wheel in {/usr,"$tstore_root/usr"}/share/python-wheels/pip-*.whl; do
      [[ -x $python && -f $wheel ]] || continue
      "$python" -m venv --clear --without-pip "$folder"
      "$folder/bin/python" "$wheel/pip" install --quiet --no-index "$wheel"
      return
    done
  done
  python3 -m venv --clear "$folder"
}

# Makes .deps/NAME hold what a requirements file lists. Further arguments go to pip.
need_venv() {
  local folder=$tstore_deps/$1 requirements=$2
  shift 2
  if [[ -x $folder/bin/python && -f $folder/requirements.txt &&
    $(<"$folder/requirements.txt") == "$(<"$requirements")" ]]; then return; fi
  need_packages "${python_packages[@]}"
  say "Installing from PyPI into $folder: $(sed 's/#.*//' "$requirements" | xargs)"
  create_venv "$folder"
  "$folder/bin/python" -m pip install --quiet --disable-pip-version-check \
    --requirement "$requirements" "$@"
  cp "$requirements" "$folder/requirements.txt"
}
