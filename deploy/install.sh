#!/bin/sh
# Installs the files beside this one, and starts pgmedic. It can be run again, and it neither
# restarts nor reconfigures PostgreSQL. With --read-data it also runs read-data.sql.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd /
fail() { echo "$1" >&2; exit 2; }

[ "$(id -u)" = 0 ] || fail "This needs root: run it with sudo."
case "$*" in
    "") grants="role.sql" ;;
    --read-data) grants="role.sql read-data.sql" ;;
    *) fail "The only option is --read-data." ;;
esac

state=/var/lib/pgmedic
[ -z "$(ls -A "$state" 2>/dev/null)" ] || [ -e "$state/incidents.db" ] ||
    fail "$state holds other files, and pgmedic would become their owner: run init again with an empty --state-dir."

id pgmedic >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir "$state" --shell /usr/sbin/nologin pgmedic
runuser -u pgmedic -- /usr/local/bin/pgmedic --version ||
    fail "The user pgmedic cannot run the program: install it outside any home folder, as the README shows."
# On Debian, this group reads the server's log.
if getent group adm >/dev/null; then usermod --append --groups adm pgmedic; fi

# Percent-encoded, so that each name is one shell word and psql cannot take it for a connection string.
databases() {
    "$@" -d postgres -Atc "SET search_path = pg_catalog" -c "SELECT regexp_replace(encode(namesend(datname), 'hex'), '..', '%\\&', 'g')
        FROM pg_database WHERE datallowconn AND NOT datistemplate"
}

add_role() {
    if [ "$("$@" -d postgres -Atc 'SELECT pg_is_in_recovery()')" = t ]; then
        echo "This server is a standby, so it gets its roles from the primary: run $grants there."
    else
        names=$(databases "$@")
        for name in $names; do
            "$@" -d "postgresql:///$name" <"$here/role.sql" ||
                echo "role.sql failed in one database. Run sudo daemon doctor to see whether that matters." >&2
        done
        for file in $grants; do "$@" -d postgres <"$here/$file"; done
    fi
}
add_role runuser -u postgres -- psql -X -q -v ON_ERROR_STOP=1 -h /var/run/postgresql -p 5432

install -d -m 755 /etc/pgmedic
install -d -m 700 -o pgmedic -g pgmedic "$state"
if [ -e /etc/pgmedic/pgmedic.toml ]; then
    echo "/etc/pgmedic/pgmedic.toml already exists, and was not changed."
else
    install -m 640 -g pgmedic "$here"/pgmedic.toml /etc/pgmedic/pgmedic.toml
fi
for file in /etc/pgmedic/token /etc/pgmedic/webhook-token; do
    [ -e "$file" ] || (umask 077; od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$file")
done
chgrp pgmedic /etc/pgmedic/pgmedic.toml /etc/pgmedic/token /etc/pgmedic/webhook-token
chmod 640 /etc/pgmedic/pgmedic.toml /etc/pgmedic/token /etc/pgmedic/webhook-token
install -D -m 644 "$here/pgmedic.service" /etc/systemd/system/pgmedic.service

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl enable --quiet pgmedic
    systemctl restart pgmedic || fail "pgmedic did not start: see why with sudo daemon doctor"
    echo "pgmedic is running. The password for its web pages is in /etc/pgmedic/token."
    if grep -q '^webhook_token_file = "webhook-token"' /etc/pgmedic/pgmedic.toml; then
        echo "The token for Alertmanager, Grafana and dbt is in /etc/pgmedic/webhook-token."
    fi
else
    echo "systemd is not running here, so start the service yourself: sudo daemon run"
fi
