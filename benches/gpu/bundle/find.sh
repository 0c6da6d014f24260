# shellcheck shell=bash
# Finds NVIDIA's libraries, the sanitizer and PyTorch on this machine. run.sh sources it.

# Prints each line the first time that it comes.
unique() {
  awk 'NF && !seen[$0]++'
}

# `python -c` imports from the current folder first. This line takes that folder off its path.
skip_current_folder='import sys; sys.path = [folder for folder in sys.path if folder]'

pythons() {
  local python
  for python in "${PYTHON:-}" $(type -ap python3 python) "${CONDA_PREFIX:-/opt/conda}/bin/python"; do
    if [[ -n $python ]]; then command -v "$python"; fi
  done | unique
}

# The folders of pip's nvidia-* packages, and each Python's own prefix, where conda puts CUDA.
python_folders() {
  local python
  pythons | while read -r python; do
    timeout 20 "$python" -c "$skip_current_folder"'
import glob, os
for folder in sys.path:
    print("\n".join(sorted(glob.glob(os.path.join(glob.escape(folder), "nvidia", "*")))))
print(sys.prefix)' </dev/null 2>/dev/null
  done
}

# Folders that may have a bin or a lib of CUDA's. Python's come first: PyTorch's own libraries suit
# the card, and both sides of the benchmark then have the same cuBLASLt.
cuda_roots() {
  {
    python_folders
    printf '%s\n' "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${CONDA_PREFIX:-}" /usr/local/cuda /opt/cuda
    printf '%s\n' /usr/local/cuda-* | sort --version-sort --reverse
  } | unique
}

# library_folders ROOTS: where to look for a library, the best place first.
library_folders() {
  local root
  {
    tr : '\n' <<<"${LD_LIBRARY_PATH:-}"
    while read -r root; do
      printf '%s\n' "$root/lib64" "$root/lib" "$root/targets/x86_64-linux/lib"
    done <<<"$1"
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | sed -n 's|.* => \(.*\)/[^/]*$|\1|p'
  } | unique
}

# find_library STEM NEWEST FOLDERS: the first file of a major version from 12 to NEWEST, or with no
# version in its name. Failing that, a newer one, which some drivers can still run.
find_library() {
  local stem=$1 newest=$2 folder file major newer=
  while read -r folder; do
    for file in "$folder/lib$stem.so" "$folder/lib$stem.so".[0-9]*; do
      [[ -f $file ]] || continue
      file=$(readlink -f "$file")
      if [[ ! ${file##*/} =~ \.so\.([0-9]+) ]]; then
        echo "$file"
        return
      fi
      major=${BASH_REMATCH[1]}
      # NVRTC compiles nothing without its second library.
      if [[ $stem == nvrtc ]] && ! compgen -G "${file%/*}/libnvrtc-builtins.so.$major*" >/dev/null; then
        continue
      elif ((major > newest)); then
        newer=${newer:-$file}
      elif ((major >= 12)); then
        echo "$file"
        return
      fi
    done
  done <<<"$3"
  echo "$newer"
}

# link_library STEM FILE FOLDER: makes FILE the one that loads when FOLDER leads the library path.
# cudarc tries the name without a version first. PyTorch asks for a version, and so keeps its own.
link_library() {
  local builtins
  ln -s "$2" "$3/lib$1.so"
  for builtins in "${2%/*}/lib$1-builtins.so".*; do
    if [[ -f $builtins ]]; then ln -s "$builtins" "$3/"; fi
  done
}

# find_sanitizer ROOTS
find_sanitizer() {
  local root file
  {
    command -v compute-sanitizer
    while read -r root; do
      printf '%s\n' "$root/bin/compute-sanitizer" "$root/compute-sanitizer/compute-sanitizer"
    done <<<"$1"
  } | while read -r file; do
    if [[ -f $file ]] && "$file" --version </dev/null >/dev/null 2>&1; then
      echo "$file"
      break
    fi
  done
}

# find_torch DEVICE: the first Python whose PyTorch can run a kernel there.
find_torch() {
  local python
  pythons | while read -r python; do
    if timeout 60 "$python" -c "$skip_current_folder; import torch; torch.ones(1, device='$1').item()" </dev/null >/dev/null 2>&1; then
      echo "$python"
      break
    fi
  done
}
