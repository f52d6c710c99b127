"""AWS Signature Version 4, as API Gateway checks it on a route with IAM authorization."""

import hashlib
import hmac
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, quote, urlsplit

from werkzeug import Request

from podsteward.sandbox.authenticator import AuthenticationError, Credentials, sign

SERVICE = "execute-api"
_CLOCK_SKEW = timedelta(minutes=5)
_HEADER = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=([0-9a-f]{64})")


def signer_of(request: Request, region: str) -> str:
    """The owner of the credentials that signed the request. Raises AuthenticationError."""
    if not (header := _HEADER.fullmatch(request.headers.get("Authorization", ""))):
        raise AuthenticationError(
            f"it is not signed; give curl --aws-sigv4 aws:amz:{region}:{SERVICE} and --user KEY:SECRET"
        )
    key, scope, signed_headers, signature = header.groups()
    date = request.headers.get("X-Amz-Date", "")
    try:
        late = abs(datetime.now(UTC) - datetime.strptime(date, "%Y%m%dT%H%M%S%z")) > _CLOCK_SKEW
    except ValueError:
        late = True
    if late or scope != f"{date[:8]}/{region}/{SERVICE}/aws4_request":
        raise AuthenticationError(f"it must be signed now, for the region {region} and the service {SERVICE}")
    signer, target = Credentials.of_key(key), urlsplit(request.environ["RAW_URI"])
    headers = "".join(
        f"{name}:{' '.join(request.headers.get(name, '').split())}\n" for name in signed_headers.split(";")
    )
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(target.query, True))
    # Before version 8, curl signs the path and the query as they were typed.
    for path, query in ((quote(target.path), "&".join(map("=".join, pairs))), (target.path, target.query)):
        parts = [request.method, path, query, headers, signed_headers, hashlib.sha256(request.get_data()).hexdigest()]
        if hmac.compare_digest(signature, sign("\n".join(parts), date, region, SERVICE, signer.secret)):
            return signer.owner
    raise AuthenticationError("its signature does not match the request and the key")
