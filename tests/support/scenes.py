"""A state with something on every page and in every listing."""

from contextlib import suppress

from polystate_core.errors import WrongMoment
from tests.support.pages import ask, publish

LONG_BRANCH = "feature/" + "x" * 72
# What the two projects' own runs report, and `owners` does not show.
PRIVATE = {
    name: {
        "repo": f"git.example.com/infra/{name}",
        "branch": f"{name}-branch",
        "commit": f"{name}-commit",
        "ci_url": f"https://ci.example.com/{name}-job",
    }
    for name in ("platform", "dns")
}


def fill(prod):
    coordinator = prod.coordinator
    coordinator.admin("POST", "/v1/webhooks", {"url": "http://127.0.0.1:1/", "events": ["run.abandoned"]})
    platform, dns = (prod.project(name, origin=origin) for name, origin in PRIVATE.items())
    proxy = prod.project(
        "proxy", origin={"repo": "git.example.com/infra/proxy", "branch": LONG_BRANCH, "commit": "a" * 40}
    )
    nexus = prod.project("nexus")
    publish(platform)
    proxy.apply(
        {"module.proxy": "proxy-value", "module.cache": 1, "module.old_proxy": 1, "module.proxy_husk": 0},
        uses=["module.base"],
        outputs={"url": "1"},
    )
    dns.apply(
        {"module.dns": "dns-value", "module.zones": 1, "module.loose": 1, "module.dns.random_id.husk": 0},
        uses=["module.base"],
        outputs={"url": "2"},
    )
    proxy.register(["module.proxy", "module.base"], uses=["module.base"])
    dns.register(["module.dns", "module.base"], uses=["module.base"])
    dns.release("module.loose")
    prod.sweep()
    publish(platform, "2")

    planned = platform.open(["module.base"], mode="plan", shares={"module.base": ["*"]})
    planned.propose({"module.base": {"id": "3"}})
    planned.finish()
    for project in (proxy, dns):
        address = f"module.{project.name}"
        preview = project.open(
            ["module.base", address], mode="plan", uses=["module.base"], request={"with_plan": planned.id}
        )
        preview.record(counts={"replace": 7}, refreshed=[address], drifted=[f"{address}.terraform_data.this"])
        preview.finish()

    for asker, address in (
        (dns, "module.proxy"),
        (nexus, "module.dns"),
        (dns, "module.cache"),
        (platform, "module.dns"),
    ):
        ask(asker, address)
    prod.post("assign", address="module.cache", project="dns")
    killed = nexus.open(["module.nexus"])
    with suppress(WrongMoment):
        killed.write({"module.nexus": 1, "module.stray": 1})
    prod.lapse(killed)
    prod.run_jobs()
    prod.file.write_bytes(prod.file.read_bytes().replace(b"-value", b"-altered"))
    prod.contents()
    for row in prod.get("conflicts", kind="outside-write"):
        prod.post(f"conflicts/{row['id']}/resolve", note="Seen.")
    platform.open(["module.base"], shares={"module.base": ["*"]})
    proxy.open(["module.base", "module.proxy"], uses=["module.base"])
    return prod


def add_users(prod, count):
    """Projects of which every fifth shares a module, and each uses up to three of the earlier ones."""
    shared = []
    for number in range(count):
        address, project = f"module.m{number}", prod.project(f"team-{number}")
        uses = (
            sorted({shared[number * step % len(shared)] for step in (1, 3, 7)[: 1 + number % 3]})
            if shared
            else []
        )
        sharing = {"exports": {address: {"id": "1"}}, "shares": {address: ["*"]}} if number % 5 == 0 else {}
        project.apply({address: 1}, uses=uses, **sharing)
        shared += [address] * bool(sharing)
