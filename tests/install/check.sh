#!/usr/bin/env bash
# usage: check.sh PYTHON. Run from the top of the repository.
set -euo pipefail
source=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$source"
for origin in dist/jaxlm-*.whl "git+file://$source"; do
    env/bin/pip install --quiet "$origin"
    env/bin/python "$source/tests/install/main_job.py"
    env/bin/pip uninstall --quiet --yes jaxlm
done
