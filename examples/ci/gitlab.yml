# Save as .gitlab-ci.yml. It expects the environments staging and prod in polystate.toml. Set the CI variables
# POLYSTATE_URL, and POLYSTATE_PACKAGE to what pip should install, such as
# git+https://git.example.com/tools/polystate@COMMIT#subdirectory=client
#
# A merge request is planned. Each push to the default branch is planned again, and you start the job that applies
# that plan. If it has gone stale by then, nothing changes: run a new pipeline. If a refusal asks for
# `polystate register`, run one with the variable REGISTER_FIRST set to 1.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

.polystate:
  image: python:3.12 # not Alpine, for which the HCL parser has no arm64 build
  variables:
    TERRAFORM_VERSION: 1.15.5
  id_tokens:
    POLYSTATE_ID_TOKEN:
      aud: polystate
  before_script:
    - zip="terraform_${TERRAFORM_VERSION}_linux_$(dpkg --print-architecture).zip"
    - curl --fail --silent --show-error --output "/tmp/$zip" "https://releases.hashicorp.com/terraform/$TERRAFORM_VERSION/$zip"
    - unzip -q "/tmp/$zip" terraform -d /usr/local/bin
    - pip install "$POLYSTATE_PACKAGE"
    # Log in to your cloud here.

.plan:
  extends: .polystate
  stage: build
  script:
    - exec polystate plan -out=tfplan --summary plan.md
  artifacts:
    access: developer # a plan holds this project's secrets
    expire_in: 7 days
    paths: [tfplan, plan.md, .terraform.lock.hcl]

.apply:
  extends: .polystate
  stage: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
  environment: $POLYSTATE_ENV # for a binding with --environment
  interruptible: false
  script:
    # With `exec`, a cancellation's signal reaches polystate, which saves the state.
    - exec polystate apply tfplan
  artifacts:
    when: always
    access: developer
    paths: [errored.tfstate, errored.tfstate.run]

# An apply never changes who may use a share. This does.
.register:
  extends: .polystate
  stage: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  environment: $POLYSTATE_ENV
  script:
    - polystate register

register first:
  extends: .register
  stage: .pre
  rules:
    - if: $REGISTER_FIRST == "1" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  parallel:
    matrix:
      - POLYSTATE_ENV: [staging, prod]

plan staging:
  extends: .plan
  variables: { POLYSTATE_ENV: staging }

apply staging:
  extends: .apply
  needs: [plan staging]
  variables: { POLYSTATE_ENV: staging }

register staging:
  extends: .register
  needs: [apply staging]
  variables: { POLYSTATE_ENV: staging }

plan prod:
  extends: .plan
  variables: { POLYSTATE_ENV: prod }

apply prod:
  extends: .apply
  needs: [plan prod, { job: apply staging, artifacts: false }]
  variables: { POLYSTATE_ENV: prod }

register prod:
  extends: .register
  needs: [apply prod]
  variables: { POLYSTATE_ENV: prod }
