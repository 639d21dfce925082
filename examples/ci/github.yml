# Save as .github/workflows/polystate.yml. It expects the environments staging and prod, both in polystate.toml
# and in the repo's settings, where you give each its required reviewers. Set the repository variables
# POLYSTATE_URL, and POLYSTATE_PACKAGE to what pip should install, such as
# git+https://git.example.com/tools/polystate@COMMIT#subdirectory=client
#
# A pull request is planned. Each push to main is planned again, and that plan is applied once it is approved.
# If it has gone stale by then, nothing changes: start the workflow by hand for a new plan.
name: polystate

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      register_first:
        description: Run `polystate register` first, if a refusal asked for it
        type: boolean

permissions:
  contents: read
  id-token: write # to log in to the coordinator

env:
  POLYSTATE_URL: ${{ vars.POLYSTATE_URL }}
  PACKAGE: ${{ vars.POLYSTATE_PACKAGE }}

jobs:
  plan:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        env: [staging, prod]
    # A binding with --environment lets only a job of that environment register.
    environment: ${{ inputs.register_first && matrix.env || '' }}
    env:
      POLYSTATE_ENV: ${{ matrix.env }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.15.5, terraform_wrapper: false }
      - run: pip install "$PACKAGE"
      # Log in to your cloud here.
      - if: inputs.register_first
        run: polystate register
      - run: exec polystate plan -out=tfplan --summary "$GITHUB_STEP_SUMMARY"
      # A plan holds this project's secrets, and whoever can read the repo can read its artifacts.
      - if: github.ref == 'refs/heads/main'
        uses: actions/upload-artifact@v4
        with:
          name: tfplan-${{ matrix.env }}
          path: |
            tfplan
            .terraform.lock.hcl
          include-hidden-files: true
          overwrite: true
          retention-days: 7

  apply:
    if: github.ref == 'refs/heads/main'
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      max-parallel: 1
      matrix:
        env: [staging, prod]
    environment: ${{ matrix.env }}
    env:
      POLYSTATE_ENV: ${{ matrix.env }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.15.5, terraform_wrapper: false }
      - run: pip install "$PACKAGE"
      - uses: actions/download-artifact@v4
        with:
          name: tfplan-${{ matrix.env }}
      # Log in to your cloud here.
      # A cancellation signals only the step's own process. With `exec` that is polystate, which saves the state.
      - run: exec polystate apply tfplan
      # An apply never changes who may use a share. This does.
      - run: polystate register
      - name: Keep a state that could not be uploaded
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: errored-${{ matrix.env }}-${{ github.run_attempt }}
          path: errored.tfstate*
          if-no-files-found: ignore
