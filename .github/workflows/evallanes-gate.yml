# The deterministic lane. It needs no secret, so it is safe for forks.
# Make the job "evallanes gate" a required check.
name: evallanes gate

on:
  pull_request:
  merge_group:
  push:  # Stores the baseline that pull requests are compared with.
    branches: ["main"]
  schedule:  # Refreshes the baseline: GitHub evicts a cache that is unused for seven days.
    - cron: "43 4 * * 1,4"
  workflow_dispatch:
    inputs:
      shards:
        description: Number of runners to split the run across (defaults to the variable EVALLANES_SHARDS, or 1)
        type: string
        required: false

permissions: {}

concurrency:
  group: evallanes-gate-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: plan
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      count: ${{ steps.shards.outputs.count }}
      list: ${{ steps.shards.outputs.list }}
      date: ${{ steps.shards.outputs.date }}
    steps:
      - name: Count the shards
        id: shards
        env:
          SHARDS: ${{ inputs.shards || vars.EVALLANES_SHARDS || '1' }}
        run: |
          if [[ ! $SHARDS =~ ^[1-9][0-9]{0,2}$ ]] || ((SHARDS > 256)); then
            echo "::error::The number of shards must be an integer from 1 to 256."
            exit 1
          fi
          # All shards use one date, so that those that start before and after midnight plan the same trials.
          { echo "count=$SHARDS"; echo "list=[$(seq -s , "$SHARDS")]"; echo "date=$(date -u +%F)"; } >>"$GITHUB_OUTPUT"

  run:
    name: shard ${{ matrix.shard }}
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.list) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install evallanes, the project and its agents
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
        with:
          lane: deterministic
      - name: Run the deterministic lane
        id: run
        timeout-minutes: 50
        env:
          SHARD: ${{ matrix.shard }}/${{ needs.plan.outputs.count }}
          EVALLANES_RUN_ID: ${{ github.run_id }}
          EVALLANES_DATE: ${{ needs.plan.outputs.date }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
        run: |
          # For the rest of this step, nothing printed can act as a workflow command.
          echo "::stop-commands::$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')"
          PATH="$PWD/.venv/bin:$RUNNER_TEMP/agents/node_modules/.bin:$PATH"
          # As in `evallanes run`, only Python scenarios need your pytest settings and root conftest.py.
          settings=(-c /dev/null --confcutdir evals -o "pythonpath='$PWD' '$PWD/src'")
          if grep -rqsw --include='*.py' --exclude-dir='.?*' --exclude-dir=node_modules eval_agent .; then
            settings=(-o addopts=)
            export PYTHONPATH="$PWD:$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
          fi
          unset PYTEST_ADDOPTS
          # With exec, a cancellation reaches pytest, which reports the trials that have ended.
          exec "$RUNNER_TEMP/evallanes/bin/pytest" evals "${settings[@]}" --rootdir . -p no:cacheprovider --eval-no-deselect \
            --eval-lane=deterministic --eval-shard="$SHARD"
      - name: Upload this shard's report
        if: always() && steps.run.outcome != 'skipped'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-deterministic-shard-${{ matrix.shard }}
          path: .evallanes/report
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true
          retention-days: 30
      - name: Recover the encrypted transcripts of a killed run
        if: always() && steps.run.outcome != 'skipped' && vars.EVALLANES_TRANSCRIPT_RECIPIENTS != '' && steps.run.outcome != 'success'
        run: |
          if [[ -f .evallanes/transcripts.partial ]]; then cp .evallanes/transcripts.{partial,age}; fi
      - name: Upload the encrypted transcripts
        if: always() && steps.run.outcome != 'skipped' && vars.EVALLANES_TRANSCRIPT_RECIPIENTS != ''
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-deterministic-transcripts-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: .evallanes/transcripts.age
          include-hidden-files: true
          if-no-files-found: warn
          overwrite: true
          retention-days: 30

  report:
    name: evallanes gate
    needs: run
    if: always()  # GitHub counts a skipped check as passed.
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write  # For the comment. A fork's token stays read-only.
    steps:
      # The merge commit's first parent has the recordings that the comment compares with.
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - name: Install evallanes
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: evallanes-deterministic-shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge the shards
        id: merge
        env:
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
        run: |
          "$RUNNER_TEMP/evallanes/bin/evallanes" merge "$RUNNER_TEMP/shards"
      - name: Restore the default branch's results
        if: always() && github.event_name == 'pull_request'
        continue-on-error: true
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: .evallanes/baseline.json
          key: evallanes-baseline-${{ github.event.pull_request.base.sha }}
          restore-keys: evallanes-baseline-
      - name: Write the summary, annotations and comment
        if: always()
        env:
          RESULT: ${{ needs.run.result }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          "$RUNNER_TEMP/evallanes/bin/evallanes" github --lane=deterministic --job-result="$RESULT" --baseline=.evallanes/baseline.json
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-deterministic-report
          path: .evallanes/report
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true
          retention-days: 30
      - name: Copy these results to the baseline
        id: baseline
        if: ${{ !cancelled() && github.ref == format('refs/heads/{0}', github.event.repository.default_branch) }}
        run: |
          cp .evallanes/report/results.json .evallanes/baseline.json
      - name: Store the baseline
        if: ${{ !cancelled() && steps.baseline.outcome == 'success' }}
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: .evallanes/baseline.json
          key: evallanes-baseline-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Require every shard to have succeeded
        if: always() && needs.run.result != 'success'
        run: |
          echo "::error::A shard failed, was cancelled or never started."
          exit 1
