# Server-side configuration: add it to Atlantis's repos.yaml. The server needs polystate and terraform on its PATH,
# and POLYSTATE_URL. Atlantis's built-in steps call its own Terraform by its full path, so each is replaced here.
#
# Name each project of a repo's atlantis.yaml after an environment of its polystate.toml, and give it a workspace
# of that name, so that it gets a clone of its own. Its apply token is the file /etc/polystate/OWNER/REPO/ENVIRONMENT.
# Whoever can open a pull request runs code on this server, and so can read all of those tokens.
repos:
  - id: /.*/
    workflow: polystate

workflows:
  polystate:
    plan:
      steps:
        - &environment
          env:
            name: POLYSTATE_ENV
            command: echo "$PROJECT_NAME"
        - &token
          env:
            name: POLYSTATE_TOKEN
            command: cat "/etc/polystate/$BASE_REPO_OWNER/$BASE_REPO_NAME/$PROJECT_NAME"
        - run:
            command: exec polystate plan -no-color -out="$PLANFILE"
            output: strip_refreshing
    apply:
      steps:
        - *environment
        - *token
        - run: exec polystate apply -no-color "$PLANFILE"
        - run: polystate register
    import:
      steps:
        - run: echo "Use an import block." && exit 1
    state_rm:
      steps:
        - run: echo "Use a removed block." && exit 1
