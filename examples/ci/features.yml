# Check a pull request's features, and adopt them when it is merged. docs/ci.md explains it.
# Copy this file to .github/workflows/. The feature NAME is the formula in features/NAME.expr.
#
# GitHub's expressions stand only in `env` and `with`. In `run` they would be pasted into the
# script, and so become code.
name: features

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  features:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      MODEL: delay
      SOURCE: ci
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      - name: Install stream-app
        env:
          PACKAGE: ${{ vars.STREAM_APP_PACKAGE }}
        run: pip install "$PACKAGE"

      - name: Check or adopt the changed features
        shell: bash
        env:
          STREAM_APP_BROKERS: ${{ vars.STREAM_APP_BROKERS }}
          STREAM_APP_SECURITY_PROTOCOL: SASL_SSL
          STREAM_APP_SASL_USERNAME: ${{ vars.STREAM_APP_SASL_USERNAME }}
          STREAM_APP_SASL_PASSWORD: ${{ secrets.STREAM_APP_SASL_PASSWORD }}
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
          BY: ${{ github.event.pull_request.user.login || github.actor }}
          REF: ${{ github.event.pull_request.html_url || github.event.head_commit.url }}
        run: |
          git diff -z --name-status --no-renames "$BASE...HEAD" -- 'features/*.expr' \
            > "$RUNNER_TEMP/changes"
          failed=0
          while IFS= read -r -d '' -u 3 change && IFS= read -r -d '' -u 3 file; do
            if [[ ! $file =~ ^features/([A-Za-z][A-Za-z0-9_]*)\.expr$ ]]; then
              printf 'Name a feature with letters, digits and _ only: %q\n' "$file" >&2
              failed=1
              continue
            fi
            name=${BASH_REMATCH[1]}
            # The id is the file's last commit. So a job that runs again, or a push that leaves
            # the file alone, gets the first answer and spends nothing.
            commit=$(git log -1 --format=%H -- "$file")
            request=("$MODEL" "$name" --by="$BY" --ref="$REF" --event-id="$commit/$name")
            if [[ $change != D ]]; then
              formula=$(git show "HEAD:$file")
              request+=(--expression="$formula" --require)
            fi
            case $GITHUB_EVENT_NAME/$change in
              pull_request/D)
                echo "### Merging retires \`$name\`" >> "$GITHUB_STEP_SUMMARY" ;;
              pull_request/*)
                # Only a revised file may take a name that is in use.
                if [[ $change != A ]]; then request+=(--replace); fi
                stream-app check "${request[@]}" --source="$SOURCE" --markdown \
                  >> "$GITHUB_STEP_SUMMARY" || failed=1 ;;
              push/D)
                stream-app retire "${request[@]}" || failed=1 ;;
              push/*)
                stream-app adopt "${request[@]}" || failed=1 ;;
              *)
                echo "This job is for pull_request and push events." >&2
                failed=1 ;;
            esac
          done 3< "$RUNNER_TEMP/changes"
          exit "$failed"
