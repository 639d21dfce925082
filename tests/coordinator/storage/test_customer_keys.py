"""SSE-C, on a MinIO of its own, because it takes such keys only over TLS."""

import ipaddress
from datetime import UTC, datetime, timedelta

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from polystate_core.errors import Unavailable
from polystate_core.listings import NewState
from tests.coordinator.storage.adopted import S3File
from tests.support.servers import Minio


class TlsMinio(Minio):
    def __init__(self):
        super().__init__()
        self.url = f"https://127.0.0.1:{self.port}"
        self._certificate = str(_certify(self.folder / ".minio" / "certs"))
        self.env |= {"AWS_ENDPOINT_URL": self.url, "AWS_CA_BUNDLE": self._certificate}

    def is_ready(self):
        try:
            return requests.get(f"{self.url}/minio/health/cluster", verify=self._certificate, timeout=10).ok
        except requests.RequestException:
            return False


def _certify(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    folder.mkdir(parents=True)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "private.key").write_bytes(private)
    (folder / "public.crt").write_bytes(certificate.public_bytes(pem))
    return folder / "public.crt"


def test_object_with_a_customer_key_is_refused_by_name_until_it_is_copied_without(use):
    with TlsMinio() as server:
        use(server.env)
        file = S3File(server, SSECustomerAlgorithm="AES256", SSECustomerKey="k" * 32)
        asked = NewState("prod", file.url)
        blob = file.backend.file(file.url, file.options)
        for call in (lambda: file.backend.inspect(file.url, asked), blob.tag, blob.get):
            with pytest.raises(Unavailable, match=r"SSE-C.*\nCopy the object onto itself"):
                call()

        file.s3.copy_object(
            **file.at,
            CopySource=file.at,
            MetadataDirective="REPLACE",
            CopySourceSSECustomerAlgorithm="AES256",
            CopySourceSSECustomerKey="k" * 32,
        )

        assert file.backend.inspect(file.url, asked)[0] == len(b"first")
        file.write()
