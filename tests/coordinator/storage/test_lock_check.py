"""What `NativeLock.check` finds on S3, and what it must not take for a fault."""

import hashlib
import json
import re

import pytest
from werkzeug import Response

from polystate_core.errors import BrokenState, Invalid, Locked, Unavailable
from tests.coordinator.storage.adopted import KEY, NOW, S3File, credentials


@pytest.fixture
def file(moto):
    return S3File(moto, table=moto.new_lock_table())


def set_digest(moto, file, digest):
    item = {"LockID": {"S": f"{file.path}-md5"}, "Digest": {"S": digest}}
    moto.client("dynamodb").put_item(TableName=file.table, Item=item)


def md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.mark.thorough
def test_wrong_digest_is_refused_until_it_is_set_as_advised(moto, file, use):
    use(moto.env)
    set_digest(moto, file, md5(b"other"))
    with pytest.raises(BrokenState, match="does not fit") as refused:
        file.lock().check()

    advised = re.search(rf"set Digest to (\w+) in the item {file.path}-md5", refused.value.remedy)
    set_digest(moto, file, advised[1])

    file.lock().check()


@pytest.mark.thorough
def test_digest_that_terraform_ignores_is_no_fault(moto, file, use):
    use(moto.env)
    set_digest(moto, file, "")
    file.lock().check(adopting=True)


def test_writer_between_its_file_and_its_digest_is_no_fault_but_delays_adoption(moto, file, use):
    use(moto.env)
    file.lock("theirs").acquire(NOW)
    set_digest(moto, file, md5(b"the one before"))

    file.lock().check()
    with pytest.raises(Locked, match="Try again when it has finished"):
        file.lock().check(adopting=True)

    set_digest(moto, file, md5(b"first"))
    file.lock().check(adopting=True)


@pytest.mark.thorough
def test_whole_write_at_any_moment_of_the_check_is_no_fault(moto, file, front_of):
    front = front_of(moto)
    set_digest(moto, file, md5(b"first"))

    def write_first(_):
        data = b"%d" % len(front.seen)
        if len(front.seen) == moment:
            file.s3.put_object(**file.at, Body=data)
            set_digest(moto, file, md5(data))

    file.lock().check()
    front.fault = write_first
    for moment in range(1, len(front.seen)):  # noqa: B007
        front.seen.clear()
        file.lock().check()


@pytest.mark.parametrize(
    ("statement", "action", "held"),
    [
        ("AdoptedState", "PutObject", False),
        ("AdoptedLockFile", "GetObject", False),
        ("AdoptedLockFile", "PutObject", False),
        ("AdoptedLockFile", "PutObject", True),
    ],
)
def test_missing_permission_is_named_and_nothing_changes(minio, use, statement, action, held):
    file = S3File(minio)
    minio.client().put_bucket_versioning(Bucket=file.bucket, VersioningConfiguration={"Status": "Enabled"})
    if held:
        file.s3.put_object(Bucket=file.bucket, Key=f"{KEY}.tflock", Body=b'{"ID":"theirs"}')
    before = file.s3.list_object_versions(Bucket=file.bucket)["Versions"]
    use(credentials(minio, file, without=[(statement, f"s3:{action}")]))

    with pytest.raises(Unavailable, match=rf"(?s)refused {action} .*iam-policy\.json"):
        file.lock().check(adopting=True)

    assert file.s3.list_object_versions(Bucket=file.bucket)["Versions"] == before


def test_trial_lock_that_cannot_be_released_is_named(minio, use):
    file = S3File(minio)
    use(credentials(minio, file, without=[("AdoptedLockFile", "s3:DeleteObject")]))
    with pytest.raises(Unavailable, match="refused DeleteObject") as refused:
        file.lock().check()

    key = re.search(rf"s3://{file.bucket}/(\S+) still holds lock polystate-check", refused.value.remedy)[1]
    file.s3.delete_object(Bucket=file.bucket, Key=key)

    allowed = S3File(minio, bucket=file.bucket)
    use(credentials(minio, allowed))
    allowed.lock().check()
    assert allowed.keys() == [KEY]


@pytest.mark.parametrize("action", ["GetItem", "PutItem", "DeleteItem"])
def test_missing_permission_on_the_table_is_named(moto, file, front_of, action):
    denied = Response(json.dumps({"__type": "com.amazon.coral.service#AccessDeniedException"}), 400)
    front = front_of(moto)
    front.fault = lambda request: denied if request.headers.get("X-Amz-Target", "").endswith(action) else None
    with pytest.raises(Unavailable, match=f"refused {action} on DynamoDB table {file.table}"):
        file.lock().check()
    assert moto.client("dynamodb").scan(TableName=file.table)["Items"] == []


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_server_that_ignores_a_condition_is_named_and_the_content_stays(moto, file, front_of, header):
    front = front_of(moto)
    front.fault = lambda request: front.forward(request, without=[header])
    with pytest.raises(Invalid, match=f"ignores {header}"):
        file.lock().check()
    assert (file.content(), file.keys()) == (b"first", [KEY])


def test_missing_file_is_named(minio, use):
    use(minio.env)
    file = S3File(minio)
    file.s3.delete_object(**file.at)
    with pytest.raises(BrokenState, match="is missing"):
        file.lock().check()
