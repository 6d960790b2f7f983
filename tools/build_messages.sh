#!/bin/bash
# Builds this package's messages, and TFMessage, into the virtual environment given as $1.
set -euo pipefail
venv=$(realpath "$1")
root=$(dirname "$(dirname "$(realpath "$0")")")
export PATH="$venv/bin:$PATH" AMENT_PREFIX_PATH="$venv" CMAKE_PREFIX_PATH="$venv"

# The wheels name include folders of the machine that built them.
sed -i 's|\(INTERFACE_INCLUDE_DIRECTORIES\) "/opt/python/[^"]*"|\1 ""|' \
  "$venv"/share/*/cmake/*generator_pyExport.cmake

build() {
  local folder="$venv/build/$1"
  mkdir -p "$folder"
  {
    cmake -S "$2" -B "$folder" -DCMAKE_INSTALL_PREFIX="$venv" -DBUILD_TESTING=OFF \
      -DPython3_EXECUTABLE="$venv/bin/python" "${@:3}" &&
      cmake --build "$folder" --parallel "$(nproc)" &&
      cmake --install "$folder"
  } >"$folder/log" 2>&1 || { cat "$folder/log"; exit 1; }
}
build tf2_msgs "$root/tools/tf_message"
build terdnet_ros "$root" -DMESSAGES_ONLY=ON

# Without its generated __init__.py, that folder adds msg/ to the source instead of hiding it.
rm -f "$venv"/lib/python*/site-packages/terdnet_ros/__init__.py
