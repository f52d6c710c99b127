"""Writes the table of fields that expressions are checked against: `python -m tests.support.api_fields`."""

import json
import re
from importlib.resources import files
from pathlib import Path

from kubernetes import client

TABLE = Path(str(files("podsteward.documents") / "api_fields.json"))
SCALARS = {"str": "string", "datetime": "string", "bytes": "string", "int": "int", "bool": "bool", "float": "double"}
USUAL_OWNERS = ("V1DaemonSet", "V1Job", "V1ReplicaSet", "V1StatefulSet")


def table():
    types = {}

    def type_of(declared):
        if inner := re.fullmatch(r"(?i)list\[(.+)\]", declared):
            return f"[{type_of(inner[1])}]"
        if inner := re.fullmatch(r"(?i)dict[\[(]str, (.+)[\])]", declared):
            return f"{{{type_of(inner[1])}}}"
        if not declared.startswith("V1"):
            return SCALARS.get(declared, "any")
        if (name := declared.removeprefix("V1")) not in types:
            types[name] = fields_of(declared)
        return name

    def fields_of(model_name):
        model = getattr(client, model_name)
        return {model.attribute_map[name]: type_of(declared) for name, declared in model.openapi_types.items()}

    for part in ("Spec", "Status"):  # only the names: a custom kind may give the same name another type
        models = [getattr(client, owner + part) for owner in USUAL_OWNERS]
        types[f"Owner{part}"] = {name: "any" for model in models for name in model.attribute_map.values()}
    head = {"apiVersion": "string", "kind": "string", "metadata": type_of("V1ObjectMeta")}
    types["AnyObject"] = head
    types["Owner"] = head | {"spec": "OwnerSpec", "status": "OwnerStatus"}
    types["ConfigMapChange"] = {"name": "string", "changedAt": "string"}
    objects = {"object": "V1Pod", "namespaceObject": "V1Namespace", "node": "V1Node"}
    types["variables"] = {name: type_of(model) for name, model in objects.items()}
    types["variables"] |= {"owner": "Owner", "configMaps": "[ConfigMapChange]"}
    return types


if __name__ == "__main__":
    rows = (f"  {json.dumps(name)}: {json.dumps(fields, sort_keys=True)}" for name, fields in sorted(table().items()))
    TABLE.write_text("{\n" + ",\n".join(rows) + "\n}\n")
