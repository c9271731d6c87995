#!/usr/bin/env bash
# install_test.sh BUILD [HAS_GUI]: installs into a new directory and, from there, runs the main commands and builds
# shrink.cpp. HAS_GUI is 0 for a build with -DPTESCOPE_GUI=OFF.
set -euxo pipefail
build=$1
has_gui=${2:-1}
tests=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
work=$(mktemp -d --suffix=" install")
trap 'rm -rf "$work"' EXIT
cmake --install "$build" --prefix "$work/usr" >/dev/null
cd "$work"
cp "$tests"/../../resources/examples/{opticks.pte,tokenizer.json} .
PATH=$work/usr/bin:$PATH

# The C++ runtime must come from the system or from the installation, not from the compiler's directory.
for library in libstdc++ libgcc_s; do
  [[ $(ldd usr/bin/ptescope | grep -F "$library") =~ "=> "(/lib|/usr/lib|"$work") ]]
done

cmake -S "$tests" -B shrink -G Ninja -DCMAKE_PREFIX_PATH="$work/usr" --log-level=WARNING
cmake --build shrink
shrink/shrink opticks.pte library.pte
ptescope replan opticks.pte -o command.pte
cmp library.pte command.pte
[[ $(ptescope decode library.pte --prompt "The Rays" --max-tokens 8 --json | grep '"text"') == \
  $(ptescope decode opticks.pte --prompt "The Rays" --max-tokens 8 --json | grep '"text"') ]]
ptescope report library.pte --base opticks.pte -o report.md
grep -q "opticks.pte → library.pte" report.md
if ((has_gui)); then
  ptescope report library.pte --base opticks.pte -o report.html
  grep -q "opticks.pte → library.pte" report.html
  ptescope --view timeline --screenshot window.png
  [[ -s window.png ]]
else
  [[ $(ldd usr/bin/ptescope) != *Qt6* && ! -e usr/share/applications ]]
fi

grep -qF '\-\-share\-state' usr/share/man/man1/ptescope.1
source usr/share/bash-completion/completions/ptescope
COMP_WORDS=(ptescope replan opticks.pte --sha) COMP_CWORD=3 && _ptescope
[[ ${COMPREPLY[*]} == --share-state ]]
