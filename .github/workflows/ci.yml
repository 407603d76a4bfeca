name: ci

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 2 * * *"

permissions:
  contents: read

concurrency:
  group: ci-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.15"
      - name: Install micromamba
        run: |
          "$CONDA/bin/conda" create --yes --quiet --prefix "$RUNNER_TEMP/mamba" --override-channels -c conda-forge micromamba
      - name: Lint and test
        env:
          TEST_TARGET: ${{ github.event_name == 'schedule' && 'test-all' || 'test' }}
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update -qq
          sudo git config --system --add safe.directory "$PWD"
          exec sudo env "PATH=$PATH:$RUNNER_TEMP/mamba/bin" bash .ci/run "$TEST_TARGET"
