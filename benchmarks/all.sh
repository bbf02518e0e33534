#!/usr/bin/env bash
# Every speed benchmark that needs no data. With `gpu`: the CUDA tests and the methods' alone, which need no Ray or MLflow.
# A part that fails does not stop the others; the exit code is then 1.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python}
failed_parts=()

run_part() {
  local start_time=$SECONDS
  "$python" "$@" || failed_parts+=("$*")
  echo "[$*: $((SECONDS - start_time)) s]"
}

if [[ ${1:-} == gpu ]]; then
  # A directory of symbolic links replaces an installation.
  package_root=$(mktemp -d) || exit
  trap 'rm -rf "$package_root"' EXIT
  mkdir "$package_root/sweepyard"
  ln -s "$PWD"/{analysis,cli,search,spaces,trainables} "$package_root/sweepyard"
  export PYTHONPATH=$package_root${PYTHONPATH:+:$PYTHONPATH}
  if ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    echo "$python has no torch with a CUDA device" >&2
    exit 1
  fi
  run_part -m pytest tests/test_cuda.py
  run_part benchmarks/packing.py
else
  run_part benchmarks/overhead.py
  run_part benchmarks/large_record.py
  run_part benchmarks/search_scale.py
fi
run_part benchmarks/latent_search.py
run_part benchmarks/speed.py

if ((${#failed_parts[@]})); then
  printf 'failed: %s\n' "${failed_parts[@]}" >&2
  exit 1
fi
