# shellcheck shell=bash
# Provides the distribution's packages, in the best way open to this user.

# shellcheck source=scripts/lib/unpack.sh
source "$(dirname "${BASH_SOURCE[0]}")/unpack.sh"

any_present() {
  local name
  for name in ${1//|/ }; do
    if is_present "$name"; then return 0; fi
  done
  return 1
}

can_be_root() {
  ((EUID == 0)) && return
  command -v sudo >/dev/null || return
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }
}

system_apt() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@")
  if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi
}

# Fails rather than remove anything, as Boost 1.81 would remove Debian 12's default Boost.
install_packages() {
  system_apt update || say "Some package lists could not be updated; trying the others."
  system_apt --no-install-recommends --no-remove -o Dpkg::Use-Pty=0 satisfy "$@" >/dev/null
}

# Each argument is a package, or alternatives joined by "|".
need_packages() {
  local mode=${TSTORE_PACKAGES:-auto} wanted missing=()
  if [[ ! $mode =~ ^(auto|unpack|skip)$ ]]; then
    say "TSTORE_PACKAGES is \"$mode\"; it must be auto, unpack or skip."
    exit 2
  fi
  if [[ $mode == skip ]] || ! command -v apt-get >/dev/null; then
    say "Installing no packages. This step needs the equivalents of: $*"
    return
  fi

  for wanted; do any_present "$wanted" || missing+=("$wanted"); done
  ((${#missing[@]} > 0)) || return 0
  say "Missing packages: ${missing[*]}"
  if [[ $mode == auto ]] && can_be_root; then
    say "Installing them with apt-get. (TSTORE_PACKAGES=unpack leaves the system as it is.)"
    install_packages "${missing[@]}" && return
    say "apt-get could not install them."
  fi
  say "Unpacking them under $tstore_root, which needs no privileges."
  unpack_packages "${missing[@]}"
}
