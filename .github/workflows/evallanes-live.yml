# The live lane, which costs money. It does not run until the repository has:
#   - the variable EVALLANES_ACTOR_IDS: who may start or re-run it, as numeric ids such as [1234];
#   - for nightly runs, the variable EVALLANES_NIGHTLY set to true.
# To keep encrypted transcripts, set the variable EVALLANES_TRANSCRIPT_RECIPIENTS to age or SSH public keys.
# Store the API keys as secrets of the environment evallanes-live, and restrict that environment to the default branch.
name: evallanes live

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      candidate:
        description: Only these candidates, such as mini,codex
        type: string
        required: false
      case:
        description: Only these scenarios or rows, such as refund,sums/*
        type: string
        required: false
      tag:
        description: Only these tags, such as billing,!slow
        type: string
        required: false
      limit:
        description: Only the first N trials
        type: string
        required: false
      shards:
        description: Number of runners to split the run across (defaults to the variable EVALLANES_SHARDS, or 1)
        type: string
        required: false

permissions: {}

concurrency:
  # A newer run cancels an older one, but a disabled nightly run cancels nothing.
  group: evallanes-live-${{ github.ref }}-${{ github.event_name != 'schedule' || vars.EVALLANES_NIGHTLY == 'true' }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: authorize
    if: github.event_name != 'schedule' || vars.EVALLANES_NIGHTLY == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      attempt: ${{ steps.guard.outputs.attempt }}
      count: ${{ steps.shards.outputs.count }}
      list: ${{ steps.shards.outputs.list }}
      date: ${{ steps.shards.outputs.date }}
    steps:
      - name: Require the default branch and an authorized user
        id: guard
        env:
          ALLOWED: ${{ vars.EVALLANES_ACTOR_IDS }}
          NIGHTLY: ${{ vars.EVALLANES_NIGHTLY }}
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
          TOKEN: ${{ github.token }}
        run: |
          reject() { echo "::error::$1"; exit 1; }
          is_listed() { [[ $1 =~ ^[1-9][0-9]*$ ]] && jq -e --argjson id "$1" 'any(. == $id)' <<<"$ALLOWED" >/dev/null; }

          [[ $GITHUB_EVENT_NAME == workflow_dispatch || ($GITHUB_EVENT_NAME == schedule && $NIGHTLY == true) ]] ||
            reject "The live lane runs manually, or nightly when the variable EVALLANES_NIGHTLY is exactly true."
          [[ $GITHUB_REF == "refs/heads/$DEFAULT_BRANCH" ]] || reject "The live lane runs on the default branch only."
          jq -es 'length == 1 and (.[0] | type == "array" and length > 0 and all(type == "number" and . > 0 and . == floor))' \
            <<<"$ALLOWED" >/dev/null 2>&1 ||
            reject "Set the variable EVALLANES_ACTOR_IDS to a JSON array of numeric user ids, such as [1234]."
          is_listed "$GITHUB_ACTOR_ID" || reject "The user who started this run is not in EVALLANES_ACTOR_IDS."

          # A re-run keeps the first actor's id, and provides only the login of the user who requested it.
          if [[ $GITHUB_TRIGGERING_ACTOR != "$GITHUB_ACTOR" ]]; then
            [[ $GITHUB_RUN_ATTEMPT != 1 ]] || reject "A first attempt cannot have two different actors."
            login=$(jq -rn 'env.GITHUB_TRIGGERING_ACTOR | @uri')
            id=$(curl --silent --fail --retry 2 --max-time 20 --header @- "$GITHUB_API_URL/users/$login" \
              <<<"Authorization: Bearer $TOKEN" | jq -e 'select(.login == env.GITHUB_TRIGGERING_ACTOR).id') ||
              reject "GitHub did not confirm the id of the user who requested this re-run."
            is_listed "$id" || reject "The user who requested this re-run is not in EVALLANES_ACTOR_IDS."
          fi
          echo "attempt=$GITHUB_RUN_ATTEMPT" >>"$GITHUB_OUTPUT"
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
    runs-on: ${{ vars.EVALLANES_SELF_HOSTED == 'true' && 'evallanes-live' || 'ubuntu-latest' }}
    environment: evallanes-live
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.list) }}
    steps:
      # Repeated here, because re-running only this job does not re-run the plan job.
      - name: Require the default branch and an authorized user
        id: guard
        env:
          ALLOWED: ${{ vars.EVALLANES_ACTOR_IDS }}
          NIGHTLY: ${{ vars.EVALLANES_NIGHTLY }}
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
          TOKEN: ${{ github.token }}
        run: |
          reject() { echo "::error::$1"; exit 1; }
          is_listed() { [[ $1 =~ ^[1-9][0-9]*$ ]] && jq -e --argjson id "$1" 'any(. == $id)' <<<"$ALLOWED" >/dev/null; }

          [[ $GITHUB_EVENT_NAME == workflow_dispatch || ($GITHUB_EVENT_NAME == schedule && $NIGHTLY == true) ]] ||
            reject "The live lane runs manually, or nightly when the variable EVALLANES_NIGHTLY is exactly true."
          [[ $GITHUB_REF == "refs/heads/$DEFAULT_BRANCH" ]] || reject "The live lane runs on the default branch only."
          jq -es 'length == 1 and (.[0] | type == "array" and length > 0 and all(type == "number" and . > 0 and . == floor))' \
            <<<"$ALLOWED" >/dev/null 2>&1 ||
            reject "Set the variable EVALLANES_ACTOR_IDS to a JSON array of numeric user ids, such as [1234]."
          is_listed "$GITHUB_ACTOR_ID" || reject "The user who started this run is not in EVALLANES_ACTOR_IDS."

          # A re-run keeps the first actor's id, and provides only the login of the user who requested it.
          if [[ $GITHUB_TRIGGERING_ACTOR != "$GITHUB_ACTOR" ]]; then
            [[ $GITHUB_RUN_ATTEMPT != 1 ]] || reject "A first attempt cannot have two different actors."
            login=$(jq -rn 'env.GITHUB_TRIGGERING_ACTOR | @uri')
            id=$(curl --silent --fail --retry 2 --max-time 20 --header @- "$GITHUB_API_URL/users/$login" \
              <<<"Authorization: Bearer $TOKEN" | jq -e 'select(.login == env.GITHUB_TRIGGERING_ACTOR).id') ||
              reject "GitHub did not confirm the id of the user who requested this re-run."
            is_listed "$id" || reject "The user who requested this re-run is not in EVALLANES_ACTOR_IDS."
          fi
          echo "attempt=$GITHUB_RUN_ATTEMPT" >>"$GITHUB_OUTPUT"
      - name: Restore the store of earlier attempts
        id: earlier
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/store
          key: evallanes-store-${{ github.run_id }}-${{ matrix.shard }}-${{ github.run_attempt }}
          restore-keys: evallanes-store-${{ github.run_id }}-${{ matrix.shard }}-
      - name: Prevent duplicate spend
        id: resumable
        env:
          AUTHORIZED_IN: ${{ needs.plan.outputs.attempt }}
          MATCHED_KEY: ${{ steps.earlier.outputs.cache-matched-key }}
          TODAY: ${{ needs.plan.outputs.date }}
        run: |
          if [[ $AUTHORIZED_IN != "$GITHUB_RUN_ATTEMPT" && ${MATCHED_KEY##*-} != "$((GITHUB_RUN_ATTEMPT - 1))" ]]; then
            echo "::error::The last attempt left no record of its spend. 'Re-run all jobs' resumes from the latest" \
              "record, if there is one, and may pay for some trials again."
            exit 1
          fi
          mkdir -p "$RUNNER_TEMP/store"
          # A re-run keeps the first attempt's date, and therefore selects the same weekly sample.
          [[ -f $RUNNER_TEMP/store/date ]] || echo "$TODAY" >"$RUNNER_TEMP/store/date"
          echo "date=$(<"$RUNNER_TEMP/store/date")" >>"$GITHUB_OUTPUT"
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install evallanes, the project and its agents
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
        with:
          lane: live
      - name: Copy the restored store into the project
        run: |
          mkdir -p .evallanes
          cp -a "$RUNNER_TEMP/store/." .evallanes
      - name: Run the live lane
        id: run
        timeout-minutes: 165
        env:
          SHARD: ${{ matrix.shard }}/${{ needs.plan.outputs.count }}
          EVALLANES_RUN_ID: ${{ github.run_id }}
          EVALLANES_DATE: ${{ steps.resumable.outputs.date }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
          CANDIDATE: ${{ inputs.candidate }}
          CASE: ${{ inputs.case }}
          EVAL_TAG: ${{ inputs.tag }}
          LIMIT: ${{ inputs.limit }}
          EVALLANES_MAX_COST_USD: ${{ vars.EVALLANES_MAX_COST_USD }}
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
          # As in `evallanes run`, only Python scenarios need your pytest settings and root conftest.py.
          settings=(-c /dev/null --confcutdir evals -o "pythonpath='$PWD' '$PWD/src'")
          if grep -rqsw --include='*.py' --exclude-dir='.?*' --exclude-dir=node_modules eval_agent .; then
            settings=(-o addopts=)
            export PYTHONPATH="$PWD:$PWD/src${PYTHONPATH:+:$PYTHONPATH}"
          fi
          unset PYTEST_ADDOPTS
          # With exec, a cancellation reaches pytest, which reports the trials that have ended.
          exec "$RUNNER_TEMP/evallanes/bin/pytest" evals "${settings[@]}" --rootdir . -p no:cacheprovider --eval-no-deselect \
            --eval-lane=live --eval-shard="$SHARD" --eval-resume \
            ${CANDIDATE:+"--eval-candidate=$CANDIDATE"} ${CASE:+"--eval-case=$CASE"} ${EVAL_TAG:+"--eval-tag=$EVAL_TAG"} ${LIMIT:+"--eval-limit=$LIMIT"}
      - name: Stage the store for caching
        id: stage
        if: always() && steps.resumable.outcome == 'success'
        env:
          HAS_RUN: ${{ steps.run.outcome != 'skipped' }}
        run: |
          # In CI the store contains outcomes and spend, but no prompts. Traces and recordings are not cached.
          if [[ $HAS_RUN == true ]]; then
            rm -f "$RUNNER_TEMP"/store/store.sqlite*
            find .evallanes -maxdepth 1 -name 'store.sqlite*' -exec cp -a {} "$RUNNER_TEMP/store" \;
          fi
      - name: Save the store for a re-run
        if: always() && steps.stage.outcome == 'success'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/store
          key: evallanes-store-${{ github.run_id }}-${{ matrix.shard }}-${{ github.run_attempt }}
      - name: Upload this shard's report
        if: always() && steps.run.outcome != 'skipped'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-live-shard-${{ matrix.shard }}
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
          name: evallanes-live-transcripts-${{ matrix.shard }}-attempt-${{ github.run_attempt }}
          path: .evallanes/transcripts.age
          include-hidden-files: true
          if-no-files-found: warn
          overwrite: true
          retention-days: 30

  report:
    name: evallanes live
    needs: [plan, run]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Install evallanes
        uses: ./.github/actions/evallanes-setup # zizmor: ignore[self-repository] actionlint cannot read "$/"
      - name: Restore the history
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: .evallanes/history
          key: evallanes-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evallanes-history-
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: evallanes-live-shard-*
          path: ${{ runner.temp }}/shards
      - name: Merge the shards
        id: merge
        env:
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
        run: |
          "$RUNNER_TEMP/evallanes/bin/evallanes" merge "$RUNNER_TEMP/shards" --history=.evallanes/history
      - name: Store the history
        if: always() && steps.merge.outcome != 'skipped'
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: .evallanes/history
          key: evallanes-history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Write the summary and annotations
        if: always()
        env:
          RESULT: ${{ needs.run.result }}
          EVALLANES_TRANSCRIPT_RECIPIENTS: ${{ vars.EVALLANES_TRANSCRIPT_RECIPIENTS }}
        run: |
          "$RUNNER_TEMP/evallanes/bin/evallanes" github --lane=live --job-result="$RESULT"
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evallanes-live-report
          path: .evallanes/report
          include-hidden-files: true
          if-no-files-found: error
          overwrite: true
          retention-days: 30
      - name: Require every shard to have succeeded
        if: always() && needs.run.result != 'success'
        run: |
          echo "::error::A shard failed, was cancelled or never started."
          exit 1
