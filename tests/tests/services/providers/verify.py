"""Checks the credential of one recorded request with AWS's or Google's own library."""

import json
import re
import sys

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from google.auth import jwt


def aws(request):
    headers = request["headers"]
    pattern = r"Credential=(\w+)/\d+/([\w-]+)/(\w+)/aws4_request, SignedHeaders=(\S+), Signature=(\w+)"
    key_id, region, service, names, signature = re.search(pattern, headers["authorization"]).groups()
    assert {"host", "x-amz-date"} | ({"x-amz-security-token"} & headers.keys()) <= set(names.split(";"))
    signed = AWSRequest(
        method="POST",
        url=f"http://{headers['host']}{request['target']}",
        headers={name: headers[name] for name in names.split(";")},
        data=request["body"].encode(),
    )
    signed.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(key_id, request["secret"]), service, region)
    expected = signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)
    print(key_id, region, service, signature == expected)


def google(request):
    private_key = serialization.load_pem_private_key(json.loads(request["secret"])["private_key"].encode(), None)
    public_key = private_key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    token = request["headers"]["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, certs=public_key, clock_skew_in_seconds=30)
    print(claims["iss"], claims["scope"])


{"aws": aws, "google": google}[sys.argv[1]](json.load(sys.stdin))
