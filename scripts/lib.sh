# shellcheck shell=bash
# Shared by the scripts in this folder. Sourcing it moves to the repository's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Debian keeps servers off a user's PATH, and rustup adds itself only to login shells.
for folder in /usr/sbin /usr/lib/postgresql/*/bin "${CARGO_HOME:-$HOME/.cargo}/bin"; do
    if [[ -d $folder ]]; then PATH=$PATH:$folder; fi
done

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

# A library has no program to look for, so an absolute path, which may be a glob, stands for it.
have() {
    if [[ $1 == /* ]]; then
        compgen -G "$1"
    else
        command -v "$1" || compgen -G "/usr/lib/postgresql/*/bin/$1"
    fi >/dev/null
}

# need PROGRAM[:PACKAGE]...
# Installs the Debian package of each program that is missing. PACKAGE defaults to the program's name.
need() {
    local entry programs=() packages=() as_root=()
    for entry in "$@"; do
        if ! have "${entry%%:*}"; then
            programs+=("${entry%%:*}")
            packages+=("${entry#*:}")
        fi
    done
    if ((${#programs[@]} == 0)); then return; fi

    have apt-get ||
        die "missing: ${programs[*]}. Install them with your package manager (Debian's names: ${packages[*]})."
    if ((EUID != 0)); then
        have sudo || die "missing: ${programs[*]}. As root, run: apt-get install ${packages[*]}"
        as_root=(sudo)
    fi
    say "Missing: ${programs[*]}. Running: ${as_root[*]:+sudo }apt-get install ${packages[*]}"
    # One unreachable source should not stop an install that the others can serve.
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the package lists at hand."
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${packages[@]}" >&2 ||
        die "could not install ${packages[*]}"
    for entry in "${programs[@]}"; do
        have "$entry" || die "$entry is still missing after the install"
    done
}

# Rust, and the C compiler that the bundled SQLite and the TLS library need.
need_toolchain() {
    have cargo || die "cargo is missing; install Rust from https://rustup.rs"
    need cc:build-essential
}

# A thousand clients through three proxies take several times the usual limit of 1,024.
raise_open_files() {
    ulimit -Sn 65536 2>/dev/null || ulimit -Sn "$(ulimit -Hn)" 2>/dev/null ||
        say "Could not raise the limit of $(ulimit -Sn) open files."
}
