#!/usr/bin/env bash
# Runs before start-postgres.sh where the cluster assigns the user id. initdb needs that user to have a name, and the
# socket admits the superuser only if the name is postgres.
echo "postgres:x:$(id -u):$(id -g)::/tmp:/bin/bash" >/tmp/passwd
echo "postgres:x:$(id -g):" >/tmp/group
export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=/tmp/passwd NSS_WRAPPER_GROUP=/tmp/group
