"""The published OpenAPI file, the routes, the template and the manual agree."""

import json
import re

from openapi_spec_validator import validate

from podsteward.api import management_routes, openapi, room_routes
from podsteward.stack.files import ROOT
from podsteward.stack.template import Stack

PUBLISHED = json.loads((ROOT / "docs" / "openapi.json").read_text())
STACK = Stack({"ClusterName": "prod"})


def test_the_published_file_is_current_and_valid():
    assert json.loads(openapi.document()) == PUBLISHED, "run: python -m podsteward.api.openapi > docs/openapi.json"
    validate(PUBLISHED)


def test_renamed_classes_keep_their_published_names():
    assert {"Happened", "Room", "Started", "Done"} <= PUBLISHED["components"]["schemas"].keys()


def test_the_template_sends_each_route_to_its_function_behind_its_authorizer():
    def reaches(method, path):
        matching = [one for one in STACK.routes if one.method in ("ANY", method) and one.parameters(path) is not None]
        return [(one.function, one.authorizer) for one in matching]

    for method, path, _ in room_routes.api.routes:
        for prefix in ("", "/token/secret", "/maestro", "/token/secret/maestro", "/maestro/token/secret"):
            assert reaches(method, prefix + path) == [("rooms_api", "NONE")]
    for method, path, _ in management_routes.api.routes:
        assert reaches(method, path) == reaches(method, "/maestro" + path) == [("management_api", "AWS_IAM")]


def test_the_manual_lists_every_route():
    manual = (ROOT / "docs" / "api.md").read_text().replace(" ROOM/", " /scheduler/{scheduler}/rooms/{room}/")
    published = {(method.upper(), path) for path, methods in PUBLISHED["paths"].items() for method in methods}

    assert set(re.findall(r"`(GET|PUT|POST|PATCH|DELETE) (/[^`?]+)", manual)) == published
