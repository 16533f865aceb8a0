# flakefix's review, docs-sync, brain-sync and QA agents as a GitLab CI/CD component. docs/upkeep.md explains the set-up.
spec:
  inputs:
    project:
      description: The path of your copy of flakefix-ci on this GitLab, whose registry holds the images.
      default: $CI_PROJECT_ROOT_NAMESPACE/flakefix-ci
    version:
      description: The tag of the images to run. It follows this component's version.
      default: "0.1.0"
    image:
      description: The image of every job but flakefix:qa. It must have the flakefix command.
      default: $CI_REGISTRY/$_FLAKEFIX_PROJECT:$_FLAKEFIX_VERSION
    tags:
      description: Runner tags.
      type: array
      default: []
    stage:
      description: >-
        The jobs' stage. GitLab creates no pipeline that has only .post jobs, so name an ordinary one if a pipeline may
        have no other job.
      default: .post
    timeout:
      description: Each job's timeout. What review, docs-sync and brain-sync have no time for stays due.
      default: 1h
    max_dollars:
      description: The most that one job spends, in US dollars. -1 leaves it to .flakefix.toml and its default.
      type: number
      default: -1

    review:
      description: >-
        Add flakefix:review to the default branch's pipelines. It reviews that branch's new commits, and each open merge
        request that has changed.
      type: boolean
      default: true
    review_in_requests:
      description: >-
        Review merge requests in their own pipelines instead, on each push. That needs unprotected secrets in the
        environment flakefix-review, which everyone who can push a branch can read.
      type: boolean
      default: false
    docs_sync:
      description: Add flakefix:docs-sync.
      type: boolean
      default: true
    docs_sync_if:
      description: The rules:if condition for those of the default branch's pipelines that get flakefix:docs-sync.
      default: $CI_PIPELINE_SOURCE == "schedule"
    brain_sync:
      description: Add flakefix:brain-sync.
      type: boolean
      default: false
    brain_sync_if:
      description: The rules:if condition for those of the default branch's pipelines that get flakefix:brain-sync.
      default: $CI_PIPELINE_SOURCE == "schedule"
    brain_project:
      description: The path of the knowledge repository on this GitLab. Empty leaves it to .flakefix.toml.
      default: ""
    qa:
      description: Add flakefix:qa.
      type: boolean
      default: false
    qa_if:
      description: The rules:if condition for those of the default branch's pipelines that get flakefix:qa.
      default: $CI_PIPELINE_SOURCE == "schedule"
    qa_image:
      description: The image of flakefix:qa, built from the Dockerfile's qa target.
      default: $CI_REGISTRY/$_FLAKEFIX_PROJECT:$_FLAKEFIX_VERSION-qa
    qa_setup:
      description: Shell lines that prepare the app. They run without GITLAB_TOKEN and Claude's key or token.
      default: ""
    qa_issues:
      description: File each confirmed bug once, as an issue.
      type: boolean
      default: true
---
# Names that start with ._flakefix or _FLAKEFIX are private, and may change.
._flakefix:agents:rules:
  rules:
    - if: $CI_COMMIT_REF_NAME =~ /^flakefix\//
      when: never
    - if: $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
      when: never

._flakefix:agents:default-branch:
  rules:
    - if: $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH
      when: never

._flakefix:agents:prepare:
  script:
    - '[ "$(printenv FLAKEFIX_AGENTS_DOLLARS | tr -d " ")" != -1 ] || unset FLAKEFIX_AGENTS_DOLLARS'

._flakefix:agents:
  image:
    name: $[[ inputs.image ]]
    entrypoint: [""]
  tags: $[[ inputs.tags ]]
  inherit:
    default: false
  stage: $[[ inputs.stage ]]
  timeout: $[[ inputs.timeout ]]
  needs: []
  allow_failure: true
  interruptible: false
  # Brings the variables scoped to this environment, and records no deployment.
  environment:
    name: flakefix
    action: access
  variables:
    _FLAKEFIX_PROJECT: $[[ inputs.project ]]
    _FLAKEFIX_VERSION: $[[ inputs.version ]]
    # The space turns a number into text, as a variable must be.
    FLAKEFIX_AGENTS_DOLLARS: " $[[ inputs.max_dollars ]]"
    FLAKEFIX_RUNS_DIR: flakefix-runs
  artifacts:
    when: always
    expire_in: 30 days
    paths: [flakefix-runs/]

flakefix:review:
  extends: ._flakefix:agents
  resource_group: flakefix-review
  script:
    - !reference ["._flakefix:agents:prepare", script]
    - flakefix review
  rules:
    - !reference ["._flakefix:agents:rules", rules]
    - !reference ["._flakefix:agents:default-branch", rules]
    - if: '"$[[ inputs.review ]]" != "true"'
      when: never
    # Two tokens would make two comments.
    - if: '"$[[ inputs.review_in_requests ]]" == "true"'
      variables:
        FLAKEFIX_UPKEEP_REVIEW_REQUESTS: "false"
    - when: on_success

flakefix:review:request:
  extends: ._flakefix:agents
  resource_group: flakefix-review-$CI_MERGE_REQUEST_IID
  # Its own environment, so that the token which can push stays protected.
  environment:
    name: flakefix-review
    action: access
  script:
    - !reference ["._flakefix:agents:prepare", script]
    - flakefix review
  rules:
    - !reference ["._flakefix:agents:rules", rules]
    - if: '"$[[ inputs.review_in_requests ]]" == "true" && $CI_PIPELINE_SOURCE == "merge_request_event"'

flakefix:docs-sync:
  extends: ._flakefix:agents
  resource_group: flakefix-docs-sync
  script:
    - !reference ["._flakefix:agents:prepare", script]
    - flakefix docs-sync
  rules:
    - !reference ["._flakefix:agents:rules", rules]
    - !reference ["._flakefix:agents:default-branch", rules]
    - if: '"$[[ inputs.docs_sync ]]" != "true"'
      when: never
    - if: $[[ inputs.docs_sync_if ]]

flakefix:brain-sync:
  extends: ._flakefix:agents
  resource_group: flakefix-brain-sync
  variables:
    FLAKEFIX_UPKEEP_BRAIN_PROJECT: $[[ inputs.brain_project ]]
  script:
    - !reference ["._flakefix:agents:prepare", script]
    - flakefix brain-sync
  rules:
    - !reference ["._flakefix:agents:rules", rules]
    - !reference ["._flakefix:agents:default-branch", rules]
    - if: '"$[[ inputs.brain_sync ]]" != "true"'
      when: never
    - if: $[[ inputs.brain_sync_if ]]

flakefix:qa:
  extends: ._flakefix:agents
  image:
    name: $[[ inputs.qa_image ]]
    entrypoint: [""]
  resource_group: flakefix-qa
  variables:
    _FLAKEFIX_ISSUES: " $[[ inputs.qa_issues ]]"
    _FLAKEFIX_SETUP:
      value: $[[ inputs.qa_setup ]]
      expand: false
  script:
    - !reference ["._flakefix:agents:prepare", script]
    - |
      # Run the set-up without the secrets.
      set +x
      flakefix_token=${GITLAB_TOKEN:-} flakefix_key=${ANTHROPIC_API_KEY:-}
      flakefix_gateway=${ANTHROPIC_AUTH_TOKEN:-} flakefix_oauth=${CLAUDE_CODE_OAUTH_TOKEN:-}
      unset GITLAB_TOKEN ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN
      eval "$_FLAKEFIX_SETUP"
      set +x
      cd "$CI_PROJECT_DIR"
      [ -z "$flakefix_token" ] || export GITLAB_TOKEN="$flakefix_token"
      [ -z "$flakefix_key" ] || export ANTHROPIC_API_KEY="$flakefix_key"
      [ -z "$flakefix_gateway" ] || export ANTHROPIC_AUTH_TOKEN="$flakefix_gateway"
      [ -z "$flakefix_oauth" ] || export CLAUDE_CODE_OAUTH_TOKEN="$flakefix_oauth"
      case $_FLAKEFIX_ISSUES in *true) flakefix_issues=--file-issues ;; *) flakefix_issues= ;; esac
    - flakefix qa run $flakefix_issues
  # The plan, and which flows ran last.
  cache:
    key: flakefix-qa
    paths: [flakefix-runs/qa/memory/]
    when: always
  artifacts:
    reports:
      junit: flakefix-runs/qa/*/junit.xml
      annotations: flakefix-runs/annotations.json
  rules:
    - !reference ["._flakefix:agents:rules", rules]
    - !reference ["._flakefix:agents:default-branch", rules]
    - if: '"$[[ inputs.qa ]]" != "true"'
      when: never
    - if: $[[ inputs.qa_if ]]
