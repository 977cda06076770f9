# shellcheck shell=bash
# Sourced by the other scripts: gets a fresh machine to a working environment, and does nothing on a ready one.
#
#   PYTHON  the interpreter that a new environment is made from (default: the first Python 3.10 or later found)
#   VENV    the environment's folder (default: .venv, or .venv-3.N when PYTHON is set)
#   USE_UV  if set, packages are installed with uv, which is a minute quicker but does not read pip's configuration

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'Error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

if [ -n "${PYTHON:-}" ]; then
    PYTHON=$("$PYTHON" -c 'import sys; print(sys.executable)') || die "PYTHON does not name a working interpreter."
    default_venv=.venv-$("$PYTHON" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
fi
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${VENV:-$ROOT/${default_venv:-.venv}}
[[ $VENV = /* ]] || VENV=$PWD/$VENV
export VENV PYTHON
cd "$ROOT" || exit

apt_install() {
    say "Installing $* with apt-get"
    as_root apt-get update -qq >&2 || true # one unreachable source should not stop an install from the others
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# Debian starts a service as it installs it, and again at every boot. We want only the programs.
retire_service() {
    as_root invoke-rc.d "$1" stop >/dev/null 2>&1 || true
    as_root update-rc.d "$1" disable >/dev/null 2>&1 || true
}

find_python() {
    local candidate
    for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python3.10; do
        # Debian ships Python without ensurepip, and so unable to make an environment.
        if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
        [ -z "${PYTHON:-}" ] || break
    done
    return 1
}

install_python() {
    if have apt-get; then apt_install python3 python3-venv
    elif have dnf; then as_root dnf install -y python3.12
    elif have brew; then brew install python@3.13
    fi
}

# Most of the modules are never imported, and compiling them all takes longer than the rest of the install.
pip_install() { "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" >&2; }

uv_install() {
    pip_install --upgrade --target "$VENV/uv" uv==0.13.15 &&
        "$VENV/uv/bin/uv" pip install --quiet --python "$VENV/bin/python" -c constraints.txt "$@" >&2
}

# setup_environment TARGET: installs `.` or `.[dev]`, editable and pinned, unless nothing changed since the last time.
setup_environment() {
    local python stamp=$VENV/installed-${1//[^a-z]/}.stamp wanted
    if ! "$VENV/bin/python" -c '' 2>/dev/null || [ ! -e "$VENV/bin/pip" ]; then
        find_python >/dev/null || [ -n "${PYTHON:-}" ] || install_python || true
        python=$(find_python) || die "Python 3.10 or later, with its venv module, is needed. Name one in PYTHON."
        say "Creating $VENV"
        "$python" -m venv "$VENV"
        rm -f "$VENV"/installed-*.stamp
    fi
    wanted="$ROOT $(cat pyproject.toml constraints.txt | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        say "Installing Python packages"
        { [ -n "${USE_UV:-}" ] && uv_install -e "$1"; } || pip_install -c constraints.txt -e "$1"
        echo "$wanted" >"$stamp"
    fi
    export PATH=$VENV/bin:$PATH
}

has_postgres() {
    python -c 'import sys; from agentkit.cli.dev.postgres import installed; sys.exit(installed() is None)'
}

install_postgres() {
    if have apt-get; then
        # If this machine has clusters already, the service is somebody's and stays as it is.
        if [ -d /etc/postgresql ]; then apt_install postgresql
        else apt_install postgresql && retire_service postgresql
        fi
    elif have dnf; then as_root dnf install -y postgresql-server
    elif have brew; then brew install postgresql@17
    fi
}

# If the package manager cannot help, the program itself tries conda-forge and then says what to install.
setup_postgres() {
    has_postgres || install_postgres || say "The system's package manager did not install Postgres"
}

setup_pgbouncer() {
    export PATH=$PATH:/usr/sbin # where Debian puts it
    if ! have pgbouncer && have apt-get; then
        if apt_install pgbouncer; then retire_service pgbouncer; else say "PgBouncer could not be installed"; fi
    fi
}

setup_chromium() {
    have chromium-headless-shell || have chromium || have chromium-browser || have google-chrome && return
    if have apt-get; then
        apt_install chromium-headless-shell || apt_install chromium || say "Chromium could not be installed"
    fi
}

setup_firefox() {
    if ! have firefox-esr && ! have firefox && have apt-get; then
        apt_install firefox-esr || say "Firefox could not be installed"
    fi
}

setup_nginx() {
    export PATH=$PATH:/usr/sbin
    if ! have nginx && have apt-get; then
        if apt_install nginx; then retire_service nginx; else say "nginx could not be installed"; fi
    fi
}

install_node() {
    if have apt-get; then apt_install nodejs npm
    elif have dnf; then as_root dnf install -y nodejs npm
    elif have brew; then brew install node
    fi
}

# node_packages FOLDER: installs what its lock file lists, unless nothing changed since the last time.
node_packages() {
    local stamp=$1/node_modules/installed.stamp wanted
    wanted="$(node --version) $(cat "$1/package.json" "$1/package-lock.json" | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        say "Installing the Node packages of $1"
        if (cd "$1" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2); then echo "$wanted" >"$stamp"
        else say "The Node packages of $1 could not be installed"
        fi
    fi
}

# Only the tests and the example web app need Node.
setup_node() {
    have npm || install_node || true
    have npm || { say "Node could not be installed"; return; }
    node_packages tests/node
    node_packages examples/web
}
