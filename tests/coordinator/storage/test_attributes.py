"""What an adopted object keeps across our puts."""

from datetime import UTC, datetime

import pytest
from werkzeug import Response

from polystate_coordinator.settings import Settings
from polystate_coordinator.storage.s3 import S3Backend
from polystate_core.errors import Unavailable
from tests.coordinator.storage.adopted import S3File, credentials
from tests.coordinator.storage.fronts import refusal

HEADERS = {
    "ContentType": "application/json",
    "CacheControl": "no-store",
    "ContentDisposition": 'attachment; filename="prod.json"',
    "ContentLanguage": "en",
    "Expires": datetime(2040, 1, 1, tzinfo=UTC),
    "Metadata": {"team": "net"},
    "StorageClass": "REDUCED_REDUNDANCY",
}
GRANTS = {
    "GrantFullControl": f'id="{"a" * 64}"',
    "GrantRead": f'id="{"b" * 64}"',
    "GrantReadACP": 'uri="http://acs.amazonaws.com/groups/s3/LogDelivery"',
}
TAGGING = "KeepTagsAndAclOfAdoptedState"


def grants(file):
    return sorted(map(str, file.s3.get_object_acl(**file.at)["Grants"]))


@pytest.mark.parametrize("server_name", ["minio", pytest.param("moto", marks=pytest.mark.thorough)])
def test_headers_and_tags_are_kept_as_they_are_at_each_put(request, server_name, use):
    server = request.getfixturevalue(server_name)
    use(server.env)
    file = S3File(server, Tagging="old=1", **HEADERS)
    file.write()
    assert file.tags() == {"old": "1"}
    tags = {"cost centre": "a+b=c/d", "empty": ""}
    file.s3.put_object_tagging(
        **file.at, Tagging={"TagSet": [{"Key": k, "Value": v} for k, v in tags.items()]}
    )

    file.write()

    head = file.s3.head_object(**file.at)
    assert ({name: head.get(name) for name in HEADERS}, file.tags()) == (HEADERS, tags)


@pytest.mark.thorough
def test_text_that_is_not_ascii_neither_stops_a_put_nor_drifts(minio, use):
    use(minio.env)
    file = S3File(minio, ContentDisposition="inline; filename=é", Metadata={"who": "=?UTF-8?B?Wm/Dqw==?="})
    before = file.s3.head_object(**file.at)
    file.write()
    file.write()
    after = file.s3.head_object(**file.at)
    assert (after["ContentDisposition"], after["Metadata"]) == (
        before["ContentDisposition"],
        before["Metadata"],
    )


def test_grants_are_kept(moto, use):
    use(moto.env)
    file = S3File(moto, **GRANTS)
    before = grants(file)
    file.write()
    assert (grants(file), len(before)) == (before, 3)


def test_grantees_of_one_permission_are_all_sent(moto, front_of):
    """The front gives the ACL, because moto reports only one grantee for each permission."""
    file, front = S3File(moto), front_of(moto)
    grant = "<Grant><Grantee><ID>{}</ID></Grantee><Permission>READ</Permission></Grant>"
    listed = f"<AccessControlList>{grant.format('a')}{grant.format('b')}</AccessControlList>"
    acl = Response(f"<AccessControlPolicy>{listed}</AccessControlPolicy>")
    front.fault = lambda request: acl if "acl" in request.args else None
    file.write()
    assert front.seen[-1].headers["X-Amz-Grant-Read"] == 'id="a",id="b"'


def test_bucket_with_acls_disabled_is_sent_none(moto, front_of, caplog):
    file, front = S3File(moto, ACL="private"), front_of(moto)
    file.write()
    [put] = [request for request in front.seen if request.method == "PUT"]
    assert [name for name, _ in put.headers if "grant" in name.lower() or "acl" in name.lower()] == []
    assert "do not keep" not in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        refusal(501, "NotImplemented"),
        refusal(405, "MethodNotAllowed"),
        pytest.param(Response("{}", headers={"ETag": '"the-object"'}), marks=pytest.mark.thorough),
    ],
)
def test_server_without_tags_and_acls_is_written_to(minio, front_of, answer, caplog):
    file, front = S3File(minio, ContentType="application/json"), front_of(minio)
    front.fault = lambda request: answer if request.args.keys() & {"acl", "tagging"} else None
    file.lock().check(adopting=True)
    file.write()
    assert file.s3.head_object(**file.at)["ContentType"] == "application/json"
    assert "do not keep" not in caplog.text


@pytest.mark.thorough
def test_passing_failure_to_read_the_tags_fails_the_put(minio, front_of):
    file, front = S3File(minio, Tagging="a=1"), front_of(minio)
    front.fault = lambda request: refusal(429, "Busy") if "tagging" in request.args else None
    with pytest.raises(Unavailable, match="GetObjectTagging"):
        file.write()
    assert (file.content(), file.tags()) == (b"first", {"a": "1"})


def test_policy_without_the_tagging_actions_still_writes_and_says_what_to_allow(minio, use, caplog):
    file = S3File(minio, Tagging="a=1", ContentType="application/json")
    use(
        credentials(minio, file, without=[(TAGGING, "s3:GetObjectTagging"), (TAGGING, "s3:PutObjectTagging")])
    )
    file.lock().check(adopting=True)
    file.write()
    file.write()
    assert caplog.text.count(f"Writes do not keep the tags of {file.url}") == 1
    assert file.s3.head_object(**file.at)["ContentType"] == "application/json"

    allowed = S3File(minio, bucket=file.bucket, Tagging="a=1")
    use(credentials(minio, allowed))
    allowed.write()
    assert allowed.tags() == {"a": "1"}


@pytest.mark.parametrize("denied", [["tags"], ["ACL"], ["tags", "ACL"]])
def test_put_gives_up_only_what_it_may_not_set(moto, front_of, denied, caplog):
    file, front = S3File(moto, Tagging="a=1", **GRANTS), front_of(moto)
    headers = [{"tags": "X-Amz-Tagging", "ACL": "X-Amz-Grant-Read"}[part] for part in denied]
    front.fault = lambda request: (
        refusal(403, "AccessDenied") if any(map(request.headers.get, headers)) else None
    )
    before = grants(file)

    file.write()

    kept = {"tags": file.tags() == {"a": "1"}, "ACL": grants(file) == before}
    assert [part for part in kept if not kept[part]] == denied
    assert [part for part in kept if f"do not keep the {part}" in caplog.text] == denied


def test_own_storage_asks_for_no_attributes(minio, front_of):
    front = front_of(minio)
    storage = S3Backend(Settings()).storage(f"s3://{minio.new_bucket()}")
    storage.put_if("key", b"two", storage.put("key", b"one"))
    storage.tag("key")
    assert [request.method for request in front.seen] == ["PUT", "HEAD", "PUT", "HEAD"]
