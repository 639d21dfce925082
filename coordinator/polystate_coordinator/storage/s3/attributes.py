"""What S3 says of an object, as the arguments of a put that gives the next version the same."""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

# Content-Encoding and checksums are left out: they describe the old bytes.
_HEADERS = ("CacheControl", "ContentDisposition", "ContentLanguage", "ContentType", "WebsiteRedirectLocation")
# Not the archives, from which the next version could not be read.
_CLASSES = ("STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING", "GLACIER_IR", "REDUCED_REDUNDANCY")
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_GRANTEES = {"ID": "id", "URI": "uri", "EmailAddress": "emailAddress"}


def of_head(head: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {name: _text(head[name]) for name in _HEADERS if head.get(name)}
    kept["Metadata"] = {name: _ascii(_text(value)) for name, value in head.get("Metadata", {}).items()}
    if head.get("Expires"):
        kept["Expires"] = head["Expires"]
    if head.get("StorageClass") in _CLASSES:
        kept["StorageClass"] = head["StorageClass"]
    return kept


def of_tags(reply: Mapping[str, Any]) -> dict[str, str]:
    pairs = [(tag["Key"], tag.get("Value", "")) for tag in reply.get("TagSet", [])]
    return {"Tagging": urlencode(pairs, quote_via=quote)} if pairs else {}


def of_acl(reply: Mapping[str, Any]) -> dict[str, str]:
    granted: dict[str, list[str]] = {}
    for grant in reply.get("Grants", []):
        grantee, argument = grant.get("Grantee", {}), _GRANTS.get(grant.get("Permission"))
        names = [f'{kind}="{grantee[field]}"' for field, kind in _GRANTEES.items() if grantee.get(field)]
        if argument and names:
            granted.setdefault(argument, []).append(names[0])
    # This is what a put gives by itself, and what a bucket with ACLs disabled reports and refuses to be sent.
    private = {"GrantFullControl": [f'id="{reply.get("Owner", {}).get("ID")}"']}
    return {} if granted == private else {argument: ",".join(names) for argument, names in granted.items()}


def _text(header: str) -> str:
    """Headers are read as Latin-1 and sent as UTF-8, which would garble one further with each put."""
    try:
        return header.encode("latin-1").decode()
    except UnicodeError:
        return header


def _ascii(value: str) -> str:
    """boto3 sends only ASCII metadata. S3 takes the rest in the form of RFC 2047."""
    return value if value.isascii() else f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
