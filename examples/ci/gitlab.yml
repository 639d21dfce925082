# Save as .gitlab-ci.yml. Set the CI variables POLYSTATE_URL, and POLYSTATE_PACKAGE to what pip should install,
# such as git+https://git.example.com/tools/polystate@COMMIT. Use fast-forward or semi-linear merges, so that
# the merged tree is the one that was planned.
stages: [plan, apply]

.polystate:
  image:
    name: hashicorp/terraform:1.15.5
    entrypoint: [""]
  id_tokens:
    POLYSTATE_ID_TOKEN:
      aud: polystate
  before_script:
    - apk add --no-cache curl git python3
    - python3 -m venv /opt/polystate && /opt/polystate/bin/pip install "$POLYSTATE_PACKAGE"
    - export PATH="/opt/polystate/bin:$PATH"
    # The plan is stored under the tree that was planned, so that only the same code can find it.
    # It holds this project's secrets: keep the package registry private.
    - export PLAN_URL="$CI_API_V4_URL/projects/$CI_PROJECT_ID/packages/generic/tfplan/$(git rev-parse 'HEAD^{tree}')/tfplan"
    # Log in to your cloud here.

plan:
  extends: .polystate
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - polystate plan -out=tfplan --summary plan.md
    - 'curl --fail --header "JOB-TOKEN: $CI_JOB_TOKEN" --upload-file tfplan "$PLAN_URL"'
  artifacts:
    expose_as: plan
    paths: [plan.md]

apply:
  extends: .polystate
  stage: apply
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - 'curl --fail --location --header "JOB-TOKEN: $CI_JOB_TOKEN" --output tfplan "$PLAN_URL"'
    - polystate apply tfplan
  artifacts:
    when: on_failure
    access: developer
    paths: [errored.tfstate, errored.tfstate.run]
