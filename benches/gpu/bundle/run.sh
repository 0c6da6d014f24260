#!/usr/bin/env bash
# Tests and times the CUDA backend on this machine's card. It needs no Rust and no network.
set -uo pipefail

usage="Usage: run.sh [--small] [--device cuda:N] [--seconds N] [FILTER]

  --small          Small sizes for the encoder and the benchmarks
  --device cuda:N  The card [default: cuda:0]
  --seconds N      The time for the whole run [default: 570]
  FILTER           Only the suite's tests whose name contains this

Logs go to \$OUT, or to ./results. \$PYTHON names a Python to try before those on PATH."

die() {
  echo "error: $1" >&2
  exit 2
}

small=() filter=() device=cuda:0 seconds=570
while (($#)); do
  case $1 in
    --small) small=(--small) ;;
    --device) device=${2:-} && shift ;;
    --seconds) seconds=${2:-} && shift ;;
    -h | --help) echo "$usage" && exit ;;
    -*) die "there is no option $1"$'\n\n'"$usage" ;;
    *) filter=("$1") ;;
  esac
  shift
done
[[ $device =~ ^cuda:[0-9]+$ ]] || die "--device takes cuda:N, not '$device'"
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "--seconds takes a number above 0, not '$seconds'"

here=$(dirname "$(readlink -f "$0")")
# shellcheck source-path=SCRIPTDIR source=find.sh
source "$here/find.sh" || die "copy the whole folder"
needed=$(<"$here/glibc.txt") || die "copy the whole folder"
glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || glibc="no glibc"
if [[ $(uname -m) != x86_64 || $glibc != glibc* ]] ||
  ! printf '%s\n' "$needed" "${glibc#* }" | sort --version-sort --check=quiet; then
  die "the programs need x86_64 with glibc $needed or later, and this is $(uname -m) with $glibc"
fi
results=${OUT:-$PWD/results}
if ! mkdir -p "$results" || [[ ! -w $results ]]; then
  die "cannot write to $results: set OUT to another folder"
fi
links=$(mktemp -d) || die "cannot make a temporary folder"
trap 'rm -rf "$links"' EXIT
# An earlier run's log must not pass for one of a step that is skipped now.
checks=(memcheck canary initcheck synccheck racecheck)
steps=(suite encoder benchmarks offload "${checks[@]}")
for name in "${steps[@]}" summary; do rm -f "$results/$name.txt"; done

summary=() status=0 gaps=0

# note NAME TEXT
note() {
  summary+=("$(printf '%-18s %s' "$1" "$2")")
  echo "${summary[-1]}"
}

fail() {
  note "$@"
  status=1
}

skip() {
  note "$1" "skipped: $2"
  gaps=$((gaps + 1))
}

finish() {
  local verdict="PASSED"
  if ((gaps)); then verdict+=", with $gaps skipped"; fi
  if ((${#filter[@]})); then verdict+=", with only the tests that match '${filter[0]}'"; fi
  if ((status)); then verdict="FAILED"; fi
  if [[ ${simulated:-} == true ]]; then verdict+=" (on the simulator, which is not a GPU)"; fi
  printf '\n== Summary\n'
  printf '%s\n' "${summary[@]}" "$verdict after $SECONDS s" | tee "$results/summary.txt"
  echo "The logs are in $results"
  exit $status
}

# step NAME SHARE COMMAND...: runs the command for at most 1/SHARE of the time that is left. It passes
# if its status is $expected, or else 0.
step() {
  local name=$1 limit=$(((seconds - SECONDS) / $2)) start=$SECONDS code
  shift 2
  if ((limit < 1)); then
    fail "$name" "FAILED: no time was left; raise --seconds"
    return
  fi
  printf '\n== %s\n' "$name"
  # `timeout` ends the command's children too, for which it leaves our process group.
  timeout --kill-after=5 "$limit" "$@" </dev/null > >(tee "$results/$name.txt") 2>&1 &
  running=$!
  wait "$running"
  code=$? running=
  if ((code == expected)); then
    note "$name" "passed in $((SECONDS - start)) s"
  elif ((SECONDS - start >= limit)); then
    fail "$name" "FAILED: stopped unfinished after $limit s; raise --seconds"
  else
    fail "$name" "FAILED with status $code: see $name.txt"
  fi
}
running= expected=0
trap 'if [[ -n $running ]]; then kill "$running"; fi; exit 130' INT TERM HUP

if ! about=$("$here/gpu-bench" --device "$device" about 2>&1); then
  fail device "MISSING: ${about#error: }"
  finish
fi
read -r driver simulated name <<<"$about"
note device "$device is $name, with a driver for CUDA $driver"

roots=$(cuda_roots)
folders=$(library_folders "$roots")
for library in NVRTC:nvrtc cuBLASLt:cublasLt; do
  title=${library%:*} stem=${library#*:}
  file=$(find_library "$stem" "${driver%.*}" "$folders")
  if [[ -n $file ]]; then
    link_library "$stem" "$file" "$links"
    note "$title" "$file"
  else
    fail "$title" "MISSING: put the folder of lib$stem.so, 12 or later, in LD_LIBRARY_PATH"
  fi
done
if ((status)); then
  for name in "${steps[@]}"; do skip "$name" "a library is missing"; done
  finish
fi

suite=("$here/conformance" --device "$device" "${filter[@]}")
[[ -n $("${suite[@]}" --list) ]] || die "no test of the suite matches '${filter[*]}'"
peer=() sanitizer=
if [[ $simulated == true ]]; then
  no_sanitizer="it needs a real card"
  skip PyTorch "it needs a real card"
else
  suite+=(--require-gpu)
  no_sanitizer="compute-sanitizer is missing"
  sanitizer=$(find_sanitizer "$roots")
  note compute-sanitizer "${sanitizer:-missing: it is not on PATH or in a CUDA toolkit}"
  python=$(find_torch "$device")
  if [[ -n $python ]]; then
    peer=(--python "$python" --script "$here/torch_peer.py")
    note PyTorch "$python"
  else
    skip PyTorch "it is missing: no Python here has one that runs on $device"
  fi
fi

export LD_LIBRARY_PATH=$links${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
step suite 2 "${suite[@]}"
step encoder 4 "$here/gpu-bench" --device "$device" "${small[@]}" encoder "${peer[@]}"
step benchmarks 2 "$here/gpu-bench" --device "$device" "${small[@]}" race "${peer[@]}"
step offload 8 "$here/gpu-bench" --device "$device" "${small[@]}" offload

if [[ -n $sanitizer ]]; then
  # The suite makes calls fail on purpose, and its sticky errors come from bad addresses. Its
  # huge tensors would take the sanitizer too long.
  options=(--error-exitcode 99 --report-api-errors no --target-processes all --print-limit 20)
  suite+=(--skip sticky --skip huge)
  # Memory from a stream-ordered pool stays mapped when it is freed, so late use must be asked for.
  step memcheck 3 "$sanitizer" --tool memcheck --track-stream-ordered-races all "${options[@]}" "${suite[@]}"
  # initcheck misses the stores of cuBLASLt on sm_90. With the variable, each product fills its result first.
  initcheck=(env TENSOR_CUDA_INITCHECK=1 "$sanitizer" --tool initcheck "${options[@]}")
  expected=99 step canary 8 "${initcheck[@]}" "${suite[@]}" --read-unwritten
  step initcheck 2 "${initcheck[@]}" "${suite[@]}"
  # These two tools look within one kernel at a time, so they can leave out cuBLASLt's.
  for part in _Z nvjet gemm; do options+=(--kernel-name-exclude "kns=$part"); done
  step synccheck 2 "$sanitizer" --tool synccheck "${options[@]}" "${suite[@]}"
  step racecheck 1 "$sanitizer" --tool racecheck "${options[@]}" "${suite[@]}"
else
  for name in "${checks[@]}"; do skip "$name" "$no_sanitizer"; done
fi
finish
