def test_history_says_who_changed_what(prod, make_team):
    a = prod.project("a", origin={"repo": "git/a", "commit": "abc123"})
    a.apply({"module.a": {"stays": "1", "goes": "1"}})
    a.apply({"module.a": {"stays": "2", "comes": "1"}})

    row = make_team(prod.coordinator, state="prod").admin("history", "--json").json()[0]

    assert (row["version"], row["project"], row["repo"], row["commit"]) == (3, "a", "git/a", "abc123")
    assert row["actor"].startswith("a-apply")
    at = 'module.a.terraform_data.this["{}"]'.format
    assert (row["added"], row["changed"], row["removed"]) == ([at("comes")], [at("stays")], [at("goes")])
