# Sourced by the scripts that fetch ExecuTorch.

# run_pip PYTHON ARGUMENT...: runs pip, and ends the script if it fails. The exit status is 77, which skips the test,
# only if the package index is unreachable and CI is not set.
run_pip() {
  local log
  log=$("$1" -m pip --quiet --disable-pip-version-check --retries 2 "${@:2}" 2>&1) && return
  echo "$log" >&2
  # pip has one exit status for all failures. It logs this for each request that gets no response.
  if [[ -z ${CI:-} && $log == *"Retry(total=0,"*"after connection broken by"* ]]; then
    exit 77
  fi
  exit 1
}
