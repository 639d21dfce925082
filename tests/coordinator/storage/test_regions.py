"""Which region a bucket's calls go to. moto keeps a table for each region, as AWS does."""

import hashlib

import pytest

from polystate_coordinator.settings import Settings
from polystate_coordinator.storage.s3 import S3Backend
from polystate_core.errors import Invalid, Locked, Unavailable
from tests.coordinator.storage.adopted import HERE, NOW, THERE, S3File, dynamodb, far_bucket
from tests.coordinator.storage.fronts import refusal, signed_region


@pytest.fixture
def make_file(moto, use):
    use(moto.env)

    def make(*regions):
        name = far_bucket(moto, *regions)
        return S3File(moto, bucket=name, table=name, lock_file=False)

    return make


def items(moto, file, region):
    found = dynamodb(moto, region).scan(TableName=file.table)["Items"]
    return {item["LockID"]["S"].removeprefix(file.path) or "lock" for item in found}


def test_lock_and_digest_go_to_the_table_beside_the_bucket(make_file, moto):
    file = make_file(HERE, THERE)
    file.lock().acquire(NOW)
    file.write()
    assert (items(moto, file, THERE), items(moto, file, HERE)) == ({"lock", "-md5"}, set())


@pytest.mark.thorough
def test_lock_that_is_held_beside_the_bucket_keeps_us_out(make_file, moto):
    file = make_file(HERE, THERE)
    theirs = {"LockID": {"S": file.path}, "Info": {"S": '{"ID":"theirs"}'}}
    dynamodb(moto, THERE).put_item(TableName=file.table, Item=theirs)
    with pytest.raises(Locked, match="lock theirs"):
        file.lock().acquire(NOW)


def test_region_is_asked_once_and_needs_no_permission_or_setting(make_file, moto, front_of, monkeypatch):
    file, front = make_file(THERE), front_of(moto)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    denied = refusal(403, "AccessDenied", **{"x-amz-bucket-region": THERE})
    front.fault = lambda request: denied if request.path == f"/{file.bucket}" else None

    file.lock().acquire(NOW)
    file.lock().release()

    assert [request.path for request in front.seen].count(f"/{file.bucket}") == 1


@pytest.mark.thorough
def test_failure_to_learn_the_region_is_not_taken_for_an_answer(make_file, moto, front_of):
    file, front = make_file(HERE, THERE), front_of(moto)
    front.fault = lambda request: refusal(429, "Busy") if request.method == "HEAD" else None
    with pytest.raises(Unavailable, match="HeadBucket"):
        file.lock().acquire(NOW)

    front.fault = lambda _: None
    file.lock().acquire(NOW)

    assert (items(moto, file, THERE), items(moto, file, HERE)) == ({"lock"}, set())


@pytest.mark.thorough
def test_s3_calls_follow_the_bucket_after_one_redirect(make_file, moto, front_of):
    file, front = make_file(THERE), front_of(moto)
    moved = refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": THERE})
    front.fault = lambda request: moved if signed_region(request) != THERE else None

    file.write()
    file.write()

    assert [signed_region(request) for request in front.seen].count(HERE) == 1


def test_table_only_in_our_region_is_adopted_only_if_terraform_has_used_it(make_file, moto):
    file = make_file(HERE)
    with pytest.raises(Invalid, match="not the table that Terraform locks"):
        file.lock().check(adopting=True)

    digest = {"LockID": {"S": f"{file.path}-md5"}, "Digest": {"S": hashlib.md5(b"first").hexdigest()}}
    dynamodb(moto, HERE).put_item(TableName=file.table, Item=digest)

    file.lock().check(adopting=True)


def test_state_whose_table_is_only_in_our_region_goes_on_with_a_warning(make_file, moto, caplog):
    file = make_file(HERE)
    file.lock().acquire(NOW)
    file.write()
    assert items(moto, file, HERE) == {"lock", "-md5"}
    assert caplog.text.count(f"is not in {THERE}") == 1


@pytest.mark.thorough
def test_table_that_is_nowhere_is_named_with_the_region(make_file):
    with pytest.raises(Unavailable, match=f"There is no DynamoDB table far-.* in {THERE}"):
        make_file().lock().check(adopting=True)


@pytest.mark.parametrize("named", [None, "default"])
def test_server_without_an_aws_region_leaves_the_table_in_aws_region(
    named, make_file, moto, minio, front_of, use, monkeypatch
):
    table = make_file(HERE, THERE).table
    file, front = S3File(minio, table=table), front_of(minio)
    answer = named and refusal(200, "", **{"x-amz-bucket-region": named})
    front.fault = lambda request: answer if request.path == f"/{file.bucket}" else None
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    use({"AWS_REGION": THERE, "AWS_ENDPOINT_URL_DYNAMODB": moto.url})

    file.lock().acquire(NOW)

    assert (items(moto, file, THERE), items(moto, file, HERE)) == ({"lock"}, set())


def test_default_region_still_comes_before_aws_region(moto, use):
    use(moto.env | {"AWS_REGION": THERE})
    assert S3Backend(Settings()).aws.client("s3").meta.region_name == HERE
