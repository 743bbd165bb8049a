#!/usr/bin/env bash
# Starts the bundled Postgres. Its superuser has no password, so only this pod's socket admits it.
set -euo pipefail

if [ ! -d "$PGDATA" ]; then
  # Made aside and then moved, so that an interrupted first start leaves nothing half done.
  draft=$PGDATA.new
  rm -rf "$draft"
  initdb --pgdata "$draft" --username postgres --encoding UTF8 --locale C.UTF-8 --data-checksums \
    --auth-local peer --auth-host scram-sha-256
  echo "host hangar all all scram-sha-256" >>"$draft/pg_hba.conf"
  postgres --single -D "$draft" -c exit_on_error=on postgres >/dev/null <<SQL
CREATE ROLE hangar_owner LOGIN CREATEROLE PASSWORD '$OWNER_PASSWORD'
CREATE DATABASE hangar OWNER hangar_owner
SQL
  mv "$draft" "$PGDATA"
fi
# Mounting a volume for a group loosens its modes, which Postgres refuses.
chmod 700 "$PGDATA"
exec postgres -c listen_addresses='*' -c unix_socket_directories="$PGHOST" -c max_connections=200
