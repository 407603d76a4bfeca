# Tests on real models whether a pull request makes a candidate worse. It costs money, and is disabled until the repository has:
#   - the environment evallanes-experiment, with required reviewers, and the API keys as its secrets;
#   - the variable EVALLANES_EXPERIMENT: the candidate's id.
# Approving a run gives that branch's code access to the API keys, so review the code first.
# An inconclusive verdict fails the check "evallanes experiment", unless the variable EVALLANES_INCONCLUSIVE is allow.
# A fork's pull request always fails that check. If you do not run experiments, delete this file.
name: evallanes experiment

on:
  pull_request:

permissions: {}

concurrency:
  group: evallanes-experiment-${{ github.event.pull_request.number }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  run:
    name: base against head
    if: vars.EVALLANES_EXPERIMENT != '' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    environment: evallanes-experiment
    timeout-minutes: 180
    permissions:
      contents: read
      actions: read  # To verify that this run was approved.
    steps:
      # GitHub creates a missing environment automatically, without protection rules.
      - name: Require an approval
        env:
          TOKEN: ${{ github.token }}
        run: |
          url="$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/approvals"
          if ! curl --silent --fail --retry 2 --max-time 20 --header @- "$url" <<<"Authorization: Bearer $TOKEN" |
            jq -e 'any(.state == "approved" and any(.environments[]; .name == "evallanes-experiment"))' >/dev/null; then
            echo "::error::GitHub shows no approval of this run. Give the environment evallanes-experiment required reviewers."
            exit 1
          fi
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 2
      - name: Install evallanes, the project and its agents
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
        with:
          lane: live
      - name: Create the base branch
        run: |
          # The checkout is the pull request merged into its base, so its first parent differs by this change alone.
          git rev-parse --verify 'HEAD^2'
          git branch --force base 'HEAD^1'
      - name: Run the experiment
        id: run
        continue-on-error: true  # The next job reads the verdict from the record.
        timeout-minutes: 165
        env:
          CANDIDATE: ${{ vars.EVALLANES_EXPERIMENT }}
          OPTIONS: ${{ vars.EVALLANES_EXPERIMENT_OPTIONS }}
          SETUP: ${{ vars.EVALLANES_EXPERIMENT_SETUP }}
          EVALLANES_MAX_COST_USD: ${{ vars.EVALLANES_EXPERIMENT_MAX_COST_USD || vars.EVALLANES_MAX_COST_USD }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
          AWS_ENDPOINT_URL_BEDROCK_RUNTIME: ${{ vars.AWS_ENDPOINT_URL_BEDROCK_RUNTIME }}
          OPENAI_BASE_URL: ${{ vars.OPENAI_BASE_URL }}
          ANTHROPIC_BASE_URL: ${{ vars.ANTHROPIC_BASE_URL }}
          AZURE_OPENAI_ENDPOINT: ${{ vars.AZURE_OPENAI_ENDPOINT }}
          OPENROUTER_BASE_URL: ${{ vars.OPENROUTER_BASE_URL }}
          GEMINI_BASE_URL: ${{ vars.GEMINI_BASE_URL }}
          OLLAMA_BASE_URL: ${{ vars.OLLAMA_BASE_URL }}
          GOOGLE_VERTEX_BASE_URL: ${{ vars.GOOGLE_VERTEX_BASE_URL }}
          MISTRAL_BASE_URL: ${{ vars.MISTRAL_BASE_URL }}
          GROQ_BASE_URL: ${{ vars.GROQ_BASE_URL }}
          # Only this step gets the API keys. Add any other environment variable that a candidate reads.
          AWS_BEARER_TOKEN_BEDROCK: ${{ secrets.AWS_BEARER_TOKEN_BEDROCK }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          AZURE_OPENAI_API_KEY: ${{ secrets.AZURE_OPENAI_API_KEY }}
          OPENROUTER_API_KEY: ${{ secrets.OPENROUTER_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
          GOOGLE_API_KEY: ${{ secrets.GOOGLE_API_KEY }}
          MISTRAL_API_KEY: ${{ secrets.MISTRAL_API_KEY }}
          GROQ_API_KEY: ${{ secrets.GROQ_API_KEY }}
        run: |
          # For the rest of this step, nothing printed can act as a workflow command.
          echo "::stop-commands::$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')"
          PATH="$PWD/.venv/bin:$RUNNER_TEMP/agents/node_modules/.bin:$PATH"
          read -rd '' -a options <<<"$OPTIONS" || true
          mkdir -p "$RUNNER_TEMP/record"
          exec "$RUNNER_TEMP/evallanes/bin/evallanes" experiment "${options[@]}" --baseline="$CANDIDATE@base" --challenger="$CANDIDATE" \
            ${SETUP:+"--setup=$SETUP"} --lane=live --json >"$RUNNER_TEMP/record/experiment.json"
      - name: Upload the record
        if: always() && steps.run.outcome != 'skipped'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-experiment-record
          path: ${{ runner.temp }}/record
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true
          retention-days: 30
      - name: Upload the report
        if: always() && steps.run.outcome != 'skipped'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-experiment-report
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
          name: evallanes-experiment-transcripts-attempt-${{ github.run_attempt }}
          path: .evallanes/transcripts.age
          include-hidden-files: true
          if-no-files-found: warn
          overwrite: true
          retention-days: 30

  report:
    name: evallanes experiment
    needs: run
    # GitHub counts a skipped check as passed, and a fork's pull request gets no variables.
    if: always() && (vars.EVALLANES_EXPERIMENT != '' || github.event.pull_request.head.repo.full_name != github.repository)
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write  # For the comment.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install evallanes
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: evallanes-experiment-record
          path: ${{ runner.temp }}/record
      - name: Publish the verdict
        if: always()
        env:
          RESULT: ${{ needs.run.result }}
          INCONCLUSIVE: ${{ vars.EVALLANES_INCONCLUSIVE || 'block' }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          "$RUNNER_TEMP/evallanes/bin/evallanes" github --experiment="$RUNNER_TEMP/record/experiment.json" \
            --job-result="$RESULT" --inconclusive="$INCONCLUSIVE"
