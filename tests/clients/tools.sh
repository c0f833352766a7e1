# shellcheck shell=bash
# What scripts/clients, scripts/frameworks and scripts/mixed-fleet share. Source it in place of scripts/lib.sh.

# HERDGATE may be relative to the folder that lib.sh leaves.
if [[ -n ${HERDGATE:-} ]]; then HERDGATE=$(realpath -e "$(command -v "$HERDGATE" || echo "$HERDGATE")"); fi
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
venv=$target/clients/venv
gems=/usr/share/rubygems-integration/all/specifications
export PYTHONPATH=$PWD/tests/clients PYTHONDONTWRITEBYTECODE=1

# Leaves the proxy's path in HERDGATE.
build_proxy() {
    if [[ -n ${HERDGATE:-} ]]; then return; fi
    need_toolchain
    # An example turns on the features that the tests use, so that their build of the dependencies serves.
    cargo build --locked --bin herdgate --example redis-rs
    HERDGATE=$target/debug/herdgate
}

need_php_and_ruby() {
    need php:php-cli '/etc/php/*/mods-available/redis.ini:php-redis' ruby "$gems/redis-[0-9]*:ruby-redis"
}

install_python() {
    need python3
    python3 -c 'import ensurepip' 2>/dev/null || need '/usr/lib/python3*/ensurepip:python3-venv'
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/clients/requirements.txt
}

# build_copy SOURCE COPY COMMAND...
# Runs COMMAND in a fresh copy of the folder SOURCE, unless it has succeeded on the same files already. npm and
# Maven write beside their sources, and this keeps that out of the repository.
build_copy() {
    local source=$1 copy=$2 digest
    digest=$(find "$source" -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
    if [[ -f $copy/.built && $(<"$copy/.built") == "$digest" ]]; then return; fi
    rm -rf "$copy"
    mkdir -p "$copy"
    cp -R "$source/." "$copy"
    (cd "$copy" && "${@:3}" >&2)
    echo "$digest" >"$copy/.built"
}

# build_node SOURCE COPY
build_node() {
    need node:nodejs npm
    # Some packages ask for Node.js 20. On Debian 12's 18 npm warns, and they work.
    build_copy "$1" "$2" npm ci --ignore-scripts --no-audit --no-fund --prefer-offline
}

maven() {
    need javac:default-jdk-headless mvn:maven
    MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" mvn --batch-mode --no-transfer-progress "$@"
}

# build_java SOURCE COPY
build_java() {
    build_copy "$1" "$2" maven --quiet compile dependency:copy-dependencies
}

# lint SOURCE NODE_COPY JAVA_COPY
# Each language's linter and type checker. javac's warnings have failed the build already.
lint() {
    local source=$1 node=$2 java=$3 settings=$PWD/tests/clients/pyproject.toml
    need rubocop phpcs:php-codesniffer
    "$venv/bin/ruff" check --no-cache --config "$settings" "$source"
    "$venv/bin/ruff" format --no-cache --config "$settings" --check "$source"
    find "$source" -name '*.py' -print0 |
        xargs -0 "$venv/bin/mypy" --config-file "$settings" --cache-dir "$venv/mypy"
    find "$source" -name '*.php' -print0 | xargs -0 -n 1 php -l
    # A script both declares functions and runs them.
    phpcs --standard=PSR12 --exclude=PSR1.Files.SideEffects --extensions=php "$source"
    rubocop --cache false --enable-pending-cops --format quiet "$source"
    (cd "$node" && node_modules/.bin/eslint --max-warnings 0 && node_modules/.bin/tsc)
    maven --file "$java" org.apache.maven.plugins:maven-checkstyle-plugin:3.6.0:check \
        -Dcheckstyle.config.location=google_checks.xml -Dcheckstyle.violationSeverity=warning
}
