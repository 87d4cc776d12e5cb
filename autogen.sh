#!/bin/sh
# Makes ./configure in a git checkout. A release tarball already has it.
set -e
cd "$(dirname "$0")"
mkdir -p config
autoreconf --install
