# Save as .github/workflows/polystate.yml. Set the repository variables POLYSTATE_URL, and POLYSTATE_PACKAGE to
# what pip should install, such as git+https://git.example.com/tools/polystate@COMMIT.
name: polystate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  id-token: write # to log in to the coordinator

env:
  POLYSTATE_URL: ${{ vars.POLYSTATE_URL }}
  PACKAGE: ${{ vars.POLYSTATE_PACKAGE }}

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.15.5, terraform_wrapper: false }
      - run: pip install "$PACKAGE"
      # Log in to your cloud here.
      - run: polystate plan -out=tfplan --summary "$GITHUB_STEP_SUMMARY"
      # A plan holds this project's secrets, and whoever can read the repo can read its artifacts.
      # It is named for the tree that was planned, so that only the same code can find it.
      - id: tree
        run: echo "id=$(git rev-parse 'HEAD^{tree}')" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: tfplan-${{ steps.tree.outputs.id }}
          path: tfplan
          retention-days: 7

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      id-token: write
      pull-requests: read
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: { python-version: "3.12" }
      - uses: hashicorp/setup-terraform@v3
        with: { terraform_version: 1.15.5, terraform_wrapper: false }
      - run: pip install "$PACKAGE"
      - name: Fetch the plan that was reviewed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].head.sha')
          run=$(gh run list --workflow polystate --event pull_request --commit "$head" --status success \
            --json databaseId --jq '.[0].databaseId')
          gh run download "$run" --name "tfplan-$(git rev-parse 'HEAD^{tree}')"
      # Log in to your cloud here.
      - run: polystate apply tfplan
      - name: Keep a state that could not be uploaded
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: errored-state
          path: errored.tfstate*
          if-no-files-found: ignore
