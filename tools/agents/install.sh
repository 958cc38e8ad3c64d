#!/usr/bin/env bash
# Installs pinned versions of third-party agents into one folder. Nothing is installed globally.
#
#   install.sh INSTALL_DIR [PACKAGE_SET...]
#
# With no set named it installs them all. A set that is up to date is skipped.
# Needs npm and Python 3.12, which AGENTS_PYTHON may name.
set -euo pipefail

# One row for each set: its folder under INSTALL_DIR, its installer, and its packages.
SETS='
.                 npm  @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 node@22.23.3
py                pip  openai==3.76.1 openai-agents==0.28.0 pydantic-ai-slim[openai]==2.82.0 langgraph==1.3.6 langchain-openai==1.8.11
vercel-ai         npm  ai@6.0.347 @ai-sdk/anthropic@3.0.146 @ai-sdk/openai@3 zod@4
pi                npm  @mariozechner/pi-coding-agent@0.73.1
continue          npm  @continuedev/cli@1.5.47
qwen              npm  @qwen-code/qwen-code@0.24.4
cline             npm  cline@3.0.76
mini-swe-agent    pip  mini-swe-agent==2.4.6
smolagents        pip  smolagents[openai]==1.26.0
aider             pip  aider-chat==0.86.2
openhands         pip  openhands==1.16.0
claude-agent-sdk  pip  claude-agent-sdk==0.2.205
crewai            pip  crewai==1.15.44
browser-use       pip  browser-use==0.13.14
'

die() { echo "install.sh: $*" >&2; exit 2; }

install_npm() {
    local folder=$1
    shift
    mkdir -p "$folder"
    [ -f "$folder/package.json" ] || echo '{"private": true}' > "$folder/package.json"
    # Some agents need a newer Node.js than the system's, so the first set brings one.
    PATH="$PWD/node_modules/.bin:$PATH" \
        npm install --prefix "$folder" --no-audit --no-fund --save-exact --loglevel error "$@"
}

install_pip() {
    local folder=$1
    shift
    [ -x uv/bin/uv ] || { python3 -m venv uv && uv/bin/pip install --quiet uv; }
    [ -x "$folder/bin/python" ] \
        || uv/bin/uv venv --quiet --no-python-downloads --python "$python" "$folder"
    uv/bin/uv pip install --quiet --python "$folder/bin/python" "$@"
}

[ $# -ge 1 ] && [[ $1 != -* ]] || die "usage: install.sh INSTALL_DIR [PACKAGE_SET...]"
python=$(command -v "${AGENTS_PYTHON:-python3.12}") || die "Python 3.12 was not found: set AGENTS_PYTHON"
python=$(realpath "$python")
mkdir -p "$1"
cd "$1"
shift

known=$(awk 'NF { print $1 }' <<< "$SETS")
set -f  # package names may have brackets
for name in ${*:-$known}; do
    row=$(awk -v name="$name" '$1 == name' <<< "$SETS")
    [ -n "$row" ] || die "unknown set '$name'. The sets are:" $known
    read -r folder installer packages <<< "$row"
    [ "$(cat "$folder/.installed" 2> /dev/null)" != "$packages" ] || continue
    echo "Installing $packages"
    "install_$installer" "$folder" $packages
    echo "$packages" > "$folder/.installed"
done
