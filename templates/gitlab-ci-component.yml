# flakefix as a GitLab CI/CD component. docs/gitlab.md explains the set-up.
# No input has a regex: older servers match none against an empty default, and would refuse the whole pipeline.
spec:
  inputs:
    test_job:
      description: >-
        The job that runs your tests. flakefix borrows its image, services, cache, variables, tags and before_script,
        and starts when it fails. Left empty, flakefix runs in its own image, and starts when any job has failed.
      default: ""
    project:
      description: >-
        The path of your copy of flakefix-ci on this GitLab. An image that lacks flakefix installs it from there.
        Write it out if the project has forks, since the default names each fork's own group.
      default: $CI_PROJECT_ROOT_NAMESPACE/flakefix-ci
    version:
      description: The tag or branch of that copy to run. It follows this component's version.
      default: "0.1.0"
    image:
      description: The image, if there is no test_job. By default, the one that your copy built for this version.
      default: $CI_REGISTRY/$_FLAKEFIX_PROJECT:$_FLAKEFIX_VERSION
    tags:
      description: Runner tags, if there is no test_job.
      type: array
      default: []
    setup:
      description: Shell lines that prepare the tests, such as installing their dependencies. They run after before_script.
      default: ""
    stage:
      description: >-
        The stage of flakefix:auto and the button, after the tests. GitLab creates no pipeline that has only .post jobs,
        so there the button causes no pipeline of its own.
      default: .post
    nightly_stage:
      description: The stage of flakefix:nightly. Name an ordinary one if scheduled pipelines have no other job.
      default: .post
    timeout:
      description: Each job's timeout. Work that does not fit is kept as a draft, which a later job resumes.
      default: 1h
    suite:
      description: In a monorepo, the [[suite]] of .flakefix.toml that these jobs look after.
      default: ""
    suffix:
      description: Added to each job's name, such as ":api", so that the component can be included once for each suite.
      default: ""

    on_failure:
      description: Add flakefix:auto, which starts when a job has failed.
      type: boolean
      default: true
    on_failure_if:
      description: The rules:if condition for the pipelines that get flakefix:auto.
      default: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
    button:
      description: Add the manual job "fix flaky" to every pipeline.
      type: boolean
      default: true
    nightly:
      description: Add flakefix:nightly, and flakefix:fixes which starts its child pipeline, to scheduled pipelines.
      type: boolean
      default: true
    hunt:
      description: >-
        Add flakefix:hunt to the pipelines of merge requests, and of pushes to other branches than the default one.
        It warns of a flaky test in the changed test files.
      type: boolean
      default: false

    # These override .flakefix.toml. Empty, or -1 for a number, leaves the setting to that file and its default.
    jobs:
      description: Globs of the jobs to watch. By default, all.
      type: array
      default: []
    command:
      description: The command that runs the whole suite. By default it is detected.
      default: ""
    checks:
      description: Shell lines that a patch must not break, such as a linter, one to a line.
      default: ""
    reset:
      description: A shell line that restores the database or other services between trials.
      default: ""
    allowlist:
      description: Gitignore patterns of files that a patch may edit, beside tests and their support files.
      type: array
      default: []
    budget:
      description: The lab's time for one flake, such as 10m.
      default: ""
    greens:
      description: Consecutive green pipelines that a patch needs. -1 keeps the setting.
      type: number
      default: -1
    max_open:
      description: The most merge requests that flakefix has open at once. -1 keeps the setting.
      type: number
      default: -1
    max_pipelines:
      description: The most verification pipelines that one job starts. -1 keeps the setting.
      type: number
      default: -1
    max_dollars:
      description: The most that the agents spend on one run, in US dollars. -1 keeps the setting.
      type: number
      default: -1
---
# Names that start with ._flakefix or _FLAKEFIX are private, and may change.
"._flakefix:from:$[[ inputs.test_job ]]":
  extends: $[[ inputs.test_job ]]
  needs:
    - {job: "$[[ inputs.test_job ]]", optional: true, artifacts: false}
  # Of the test job, only what makes the tests' surroundings stays. `extends` merges mappings, and only null drops
  # what they held. GitLab refuses a key that it does not know even then, so each of these is as old as 17.0.
  artifacts: null
  coverage: null
  environment: null
  except: null
  only: null
  pages: null
  parallel: null
  publish: null
  release: null
  start_in: null
  when: on_success

# With no test_job the two names are the same, and this later one replaces the first.
"._flakefix:from:":
  image:
    name: $[[ inputs.image ]]
    entrypoint: [""]
  tags: $[[ inputs.tags ]]
  inherit:
    default: false

._flakefix:rules:
  rules:
    - if: $CI_COMMIT_REF_NAME =~ /^flakefix\//
      when: never
    - if: $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
      when: never

._flakefix:prepare:
  script:
    - |
      # Run the set-up and find flakefix, both without the secrets.
      set +x
      flakefix_token=${GITLAB_TOKEN:-} flakefix_key=${ANTHROPIC_API_KEY:-}
      flakefix_gateway=${ANTHROPIC_AUTH_TOKEN:-} flakefix_oauth=${CLAUDE_CODE_OAUTH_TOKEN:-}
      unset GITLAB_TOKEN ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN
      eval "$_FLAKEFIX_SETUP"
      set +x
      cd "$CI_PROJECT_DIR"

      flakefix_python() {
        for python in python3 python3.14 python3.13 python3.12 python3.11 /usr/bin/python3; do
          "$python" -I -c 'import ensurepip, tomllib' 2>/dev/null && return
        done
        return 1
      }
      flakefix_stop() {
        echo "Cannot install flakefix: $1" >&2
        exit 3
      }
      if ! command -v flakefix >/dev/null; then
        echo "Installing flakefix $_FLAKEFIX_VERSION from $_FLAKEFIX_PROJECT"
        if ! { command -v git >/dev/null && flakefix_python; } && [ "$(id -u)" = 0 ]; then
          if command -v apk >/dev/null; then
            apk add --quiet --no-cache ca-certificates git python3
          elif command -v apt-get >/dev/null; then
            apt-get update -qq
            DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ca-certificates git python3-venv >/dev/null
          fi
        fi
        command -v git >/dev/null && flakefix_python ||
          flakefix_stop "the image lacks git, or Python 3.11 or newer with venv. Add them to it, or in the setup input."
        flakefix_home=$(mktemp -d)
        chmod 755 "$flakefix_home"
        env ${CI_SERVER_TLS_CA_FILE:+"GIT_SSL_CAINFO=$CI_SERVER_TLS_CA_FILE"} GIT_TERMINAL_PROMPT=0 \
          git -c advice.detachedHead=false -c credential.helper= \
          -c "credential.$CI_SERVER_URL.helper="'!f() { echo username=gitlab-ci-token; echo "password=$CI_JOB_TOKEN"; }; f' \
          clone --quiet --depth 1 --branch "$_FLAKEFIX_VERSION" "$CI_SERVER_URL/$_FLAKEFIX_PROJECT.git" "$flakefix_home/source" ||
          flakefix_stop "check the inputs project and version, and that this project is on that one's job token allowlist."
        # The Agent SDK is most of the download, and of no use without credentials.
        flakefix_extra=
        if [ -n "$flakefix_key$flakefix_gateway$flakefix_oauth${CLAUDE_CODE_USE_BEDROCK:-}${CLAUDE_CODE_USE_VERTEX:-}" ]; then
          if "$python" -I -c 'import os; os.confstr("CS_GNU_LIBC_VERSION")' 2>/dev/null; then
            flakefix_extra='[agents]'
          else
            echo "The Agent SDK needs glibc, so no agent can run. For agents, give these jobs a Debian image." >&2
          fi
        fi
        "$python" -I -m venv "$flakefix_home/venv"
        env -u PYTHONPATH -u PIP_CONSTRAINT -u PIP_PREFIX -u PIP_TARGET -u PIP_USER \
          "$flakefix_home/venv/bin/pip" install --quiet --disable-pip-version-check "$flakefix_home/source$flakefix_extra" ||
          flakefix_stop "pip failed. It needs its index, and on Alpine an x86-64 runner: elsewhere use a Debian image."
        # Only the command goes on the path, and the project's PYTHONPATH does not reach flakefix's own imports.
        printf '#!/bin/sh\nexec "%s/venv/bin/python" -I -m flakefix_ci "$@"\n' "$flakefix_home" >"$flakefix_home/flakefix"
        chmod 755 "$flakefix_home/flakefix"
        export PATH="$PATH:$flakefix_home"
      fi

      [ -z "$flakefix_token" ] || export GITLAB_TOKEN="$flakefix_token"
      [ -z "$flakefix_key" ] || export ANTHROPIC_API_KEY="$flakefix_key"
      [ -z "$flakefix_gateway" ] || export ANTHROPIC_AUTH_TOKEN="$flakefix_gateway"
      [ -z "$flakefix_oauth" ] || export CLAUDE_CODE_OAUTH_TOKEN="$flakefix_oauth"
      for name in FLAKEFIX_GREENS FLAKEFIX_GITLAB_MAX_OPEN FLAKEFIX_GITLAB_MAX_PIPELINES FLAKEFIX_AGENTS_DOLLARS; do
        [ "$(printenv "$name" | tr -d ' ')" != -1 ] || unset "$name"
      done

".flakefix$[[ inputs.suffix ]]":
  extends: "._flakefix:from:$[[ inputs.test_job ]]"
  variables:
    _FLAKEFIX_PROJECT: $[[ inputs.project ]]
    _FLAKEFIX_VERSION: $[[ inputs.version ]]
    _FLAKEFIX_SUITE: $[[ inputs.suite ]]
    _FLAKEFIX_SETUP:
      value: $[[ inputs.setup ]]
      expand: false
    FLAKEFIX_CHECKS:
      value: $[[ inputs.checks ]]
      expand: false
    FLAKEFIX_RESET:
      value: $[[ inputs.reset ]]
      expand: false
    FLAKEFIX_COMMAND: $[[ inputs.command ]]
    FLAKEFIX_BUDGET: $[[ inputs.budget ]]
    # The space turns an array or a number into text, as a variable must be.
    FLAKEFIX_JOBS: " $[[ inputs.jobs ]]"
    FLAKEFIX_ALLOWLIST: " $[[ inputs.allowlist ]]"
    FLAKEFIX_GREENS: " $[[ inputs.greens ]]"
    FLAKEFIX_GITLAB_MAX_OPEN: " $[[ inputs.max_open ]]"
    FLAKEFIX_GITLAB_MAX_PIPELINES: " $[[ inputs.max_pipelines ]]"
    FLAKEFIX_AGENTS_DOLLARS: " $[[ inputs.max_dollars ]]"
    FLAKEFIX_RUNS_DIR: flakefix-runs
  stage: $[[ inputs.stage ]]
  timeout: $[[ inputs.timeout ]]
  # One for all suites, which share the caps. A suffix may hold a colon, and GitLab drops such a group in silence.
  resource_group: flakefix

._flakefix:job:
  allow_failure: true
  interruptible: false
  retry: 0
  # Reports come through the API, since an expired dependency would keep the job from starting.
  dependencies: []
  # Brings the variables scoped to this environment, and records no deployment.
  environment:
    name: flakefix
    action: access
  script:
    - !reference ["._flakefix:prepare", script]
    - flakefix ci ${_FLAKEFIX_SUITE:+--suite "$_FLAKEFIX_SUITE"}
  after_script: []
  artifacts:
    when: always
    expire_in: 30 days
    paths: [flakefix-runs/]
    reports:
      annotations: flakefix-runs/annotations.json

"flakefix:auto$[[ inputs.suffix ]]":
  extends: [".flakefix$[[ inputs.suffix ]]", "._flakefix:job"]
  rules:
    - !reference ["._flakefix:rules", rules]
    - if: '"$[[ inputs.on_failure ]]" != "true"'
      when: never
    - if: $[[ inputs.on_failure_if ]]
      when: on_failure

"fix flaky$[[ inputs.suffix ]]":
  extends: [".flakefix$[[ inputs.suffix ]]", "._flakefix:job"]
  # Otherwise an earlier failure would skip the button.
  needs: []
  rules:
    - !reference ["._flakefix:rules", rules]
    - if: '"$[[ inputs.button ]]" == "true"'
      when: manual
      allow_failure: true

"flakefix:nightly$[[ inputs.suffix ]]":
  extends: [".flakefix$[[ inputs.suffix ]]", "._flakefix:job"]
  stage: $[[ inputs.nightly_stage ]]
  needs: []
  script:
    - !reference ["._flakefix:prepare", script]
    - flakefix nightly ${_FLAKEFIX_SUITE:+--suite "$_FLAKEFIX_SUITE"}
  rules:
    - !reference ["._flakefix:rules", rules]
    - if: '"$[[ inputs.nightly ]]" == "true" && $CI_PIPELINE_SOURCE == "schedule"'
      when: on_success

"flakefix:fixes$[[ inputs.suffix ]]":
  stage: $[[ inputs.nightly_stage ]]
  needs: ["flakefix:nightly$[[ inputs.suffix ]]"]
  allow_failure: true
  # A trigger job's variables would override those of the child's jobs.
  inherit:
    default: false
    variables: false
  # Held until the child pipeline ends, so that no other job of flakefix's spends the same caps.
  resource_group: flakefix
  trigger:
    include:
      - artifact: flakefix-runs/nightly/pipeline.yml
        job: "flakefix:nightly$[[ inputs.suffix ]]"
    strategy: depend
    forward:
      pipeline_variables: true
  rules:
    - !reference ["._flakefix:rules", rules]
    - if: '"$[[ inputs.nightly ]]" == "true" && $CI_PIPELINE_SOURCE == "schedule"'
      when: on_success

# It needs no secret, and waits for no other job. It joins whichever pipelines the project has: a merge request
# pipeline of its own would be green without the tests, and let the request be merged.
"flakefix:hunt$[[ inputs.suffix ]]":
  extends: ".flakefix$[[ inputs.suffix ]]"
  needs: []
  dependencies: []
  allow_failure: true
  interruptible: true
  retry: 0
  # Neither the test job's environment, nor the one that holds the secrets.
  environment:
    name: flakefix-hunt
    action: access
  resource_group: flakefix-hunt-$CI_COMMIT_REF_SLUG
  script:
    - !reference ["._flakefix:prepare", script]
    # The runner may have cloned as another user than the job's.
    - |
      count=${GIT_CONFIG_COUNT:-0}
      export "GIT_CONFIG_KEY_$count=safe.directory" "GIT_CONFIG_VALUE_$count=$(pwd -P)" GIT_CONFIG_COUNT=$((count + 1))
    - |
      flakefix_base=${CI_MERGE_REQUEST_DIFF_BASE_SHA:-}
      if [ -n "$flakefix_base" ]; then
        git cat-file -e "$flakefix_base" || git fetch --depth 1 origin "$flakefix_base"
      else
        flakefix_base=refs/remotes/origin/$CI_DEFAULT_BRANCH
        git fetch --quiet --depth 200 origin "+refs/heads/$CI_DEFAULT_BRANCH:$flakefix_base"
        flakefix_base=$(git merge-base HEAD "$flakefix_base" || git rev-parse "$flakefix_base")
      fi
    - flakefix hunt --since "$flakefix_base" ${_FLAKEFIX_SUITE:+--suite "$_FLAKEFIX_SUITE"}
  after_script: []
  rules:
    - !reference ["._flakefix:rules", rules]
    - if: '"$[[ inputs.hunt ]]" != "true"'
      when: never
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH
