# Installs what the evallanes workflows need. To upgrade evallanes, change SOURCE. Add custom steps at the end.
name: Set up evallanes
description: Installs evallanes and, for a lane, the project, its agent programs and bubblewrap.

inputs:
  lane:
    description: The lane that will run. Without one, only evallanes is installed.
    default: ""

runs:
  using: composite
  steps:
    - name: Find the file with the project's Python version
      id: version
      if: inputs.lane != ''
      shell: bash
      run: |
        for file in "$PWD/.python-version" "$GITHUB_WORKSPACE/.python-version"; do
          if [[ -f $file ]]; then echo "file=$file" >>"$GITHUB_OUTPUT"; break; fi
        done
    - id: project
      if: steps.version.outputs.file != ''
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version-file: ${{ steps.version.outputs.file }}
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.15"
    - name: Install evallanes
      env:
        SOURCE: "."
        PROJECT_PYTHON: ${{ steps.project.outputs.python-path }}
      shell: bash
      run: |
        if [[ -z $SOURCE ]]; then
          echo "::error::Set this step's SOURCE to git+https://HOST/PATH@COMMIT, the repository of evallanes."
          exit 1
        fi
        # Remove stale files from the checkout or an earlier step, so that they are not mistaken for this run's.
        rm -rf .evallanes .evallanes/transcripts.{age,partial} "$RUNNER_TEMP/evallanes"
        [[ -x .venv/bin/python ]] || "${PROJECT_PYTHON:-python}" -m venv .venv
        # If .venv has another Python version, evallanes gets a separate environment and the agents run in .venv.
        if [[ -d .venv/lib/python3.15 ]]; then
          ln -s "$PWD/.venv" "$RUNNER_TEMP/evallanes"
        else
          python -m venv "$RUNNER_TEMP/evallanes"
        fi
        python -m pip --python "$RUNNER_TEMP/evallanes/bin/python" install --quiet "$SOURCE"
    - name: Install the project
      if: inputs.lane != ''
      env:
        PROJECT_PYTHON: ${{ steps.project.outputs.python-path }}
      shell: bash
      run: |
        export VIRTUAL_ENV="$PWD/.venv"
        install_tool() { python -m venv "$RUNNER_TEMP/$1" && "$RUNNER_TEMP/$1/bin/python" -m pip install --quiet "$1"; }
        if [[ -f uv.lock ]]; then
          install_tool uv
          "$RUNNER_TEMP/uv/bin/uv" sync --locked --inexact --python .venv/bin/python
        elif [[ -f poetry.lock ]]; then
          install_tool poetry
          "$RUNNER_TEMP/poetry/bin/poetry" install --no-interaction
        else
          pip_arguments=()
          if [[ -f requirements.txt ]]; then pip_arguments+=(--requirement requirements.txt); fi
          if [[ -f setup.py ]] || grep -qsE '^\[(project|build-system)\]' pyproject.toml; then pip_arguments+=(--editable .); fi
          if ((${#pip_arguments[@]})); then
            "${PROJECT_PYTHON:-python}" -m pip --python .venv/bin/python install --quiet "${pip_arguments[@]}"
          fi
        fi
    - name: Install the agents' Python libraries, and list their programs
      id: agents
      if: inputs.lane != ''
      env:
        LANE: ${{ inputs.lane }}
      shell: bash
      run: |
        "$RUNNER_TEMP/evallanes/bin/evallanes" github --lane="$LANE" --packages=pip |
          xargs -r python -m pip --python "$RUNNER_TEMP/evallanes/bin/python" install --quiet
        packages=$("$RUNNER_TEMP/evallanes/bin/evallanes" github --lane="$LANE" --packages=npm)
        echo "packages=$packages" >>"$GITHUB_OUTPUT"
        node_directories=$("$RUNNER_TEMP/evallanes/bin/evallanes" github --lane="$LANE" --packages=node)
        echo "node-directories=$node_directories" >>"$GITHUB_OUTPUT"
    - if: steps.agents.outputs.packages != '' || steps.agents.outputs.node-directories != ''
      uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
      with:
        node-version: "26"
        package-manager-cache: false
    - name: Install npm packages
      if: steps.agents.outputs.node-directories != ''
      env:
        DIRECTORIES: ${{ steps.agents.outputs.node-directories }}
      shell: bash
      run: | # zizmor: ignore[adhoc-packages] the project's own files select the packages
        read -ra package_directories <<<"$DIRECTORIES"
        for directory in "${package_directories[@]}"; do (
          cd "$directory" || exit
          if [[ -f pnpm-lock.yaml ]]; then
            npx --yes corepack@0.36.0 pnpm install --frozen-lockfile
          elif [[ -f yarn.lock ]]; then
            npx --yes corepack@0.36.0 yarn install
          elif [[ -f package-lock.json ]]; then
            npm ci --no-audit --no-fund
          elif [[ -f package.json ]]; then
            npm install --no-audit --no-fund
          fi
        ); done
    - name: Install the agent programs
      if: steps.agents.outputs.packages != ''
      env:
        PACKAGES: ${{ steps.agents.outputs.packages }}
      shell: bash
      run: | # zizmor: ignore[adhoc-packages] each is at an exact version
        read -ra package_specs <<<"$PACKAGES"
        npm install --prefix "$RUNNER_TEMP/agents" --no-audit --no-fund "${package_specs[@]}"
    - name: Set up bubblewrap
      # A self-hosted runner is not modified.
      if: inputs.lane != ''
      shell: bash
      run: |
        [[ $RUNNER_ENVIRONMENT == github-hosted && $RUNNER_OS == Linux ]] || exit 0
        sudo apt-get update -qq
        sudo apt-get install -y -qq --no-install-recommends bubblewrap ripgrep
        # Ubuntu 24.04 denies the user namespaces that bubblewrap needs. Older kernels do not have this setting.
        sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
        bwrap --unshare-all --ro-bind / / true
