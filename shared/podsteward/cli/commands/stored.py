"""`get`, `export` and `delete`: a stack's stored documents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from podsteward.admin.catalog import Catalog, Entry, Version, resource_type_named
from podsteward.admin.deployment import Deployment
from podsteward.cli import options
from podsteward.cli.inputs import read_documents
from podsteward.cli.options import command
from podsteward.cli.output import print_json, print_table, say, warn
from podsteward.cli.stacks import Stacks
from podsteward.documents.kinds import load_document
from podsteward.documents.parsing import RawDocument, write_yaml
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json
from podsteward.model.text import count, suggest

app = typer.Typer()

Names = Annotated[
    list[str] | None, typer.Argument(metavar="[policy/NAME | scheduler/NAME | channel/NAME]", show_default=False)
]
DocumentFormat = Literal["table", "yaml", "json"]


@command(app, "podsteward get", "podsteward get policy/crash-loops --version 2 | podsteward apply -f -")
def get(
    deployment: Deployment,
    names: Names = None,
    version: Annotated[str | None, typer.Option(help="Print this version, not the active one.")] = None,
    versions: Annotated[bool, typer.Option("--versions", help="List who applied each version, and when.")] = False,
    output: Annotated[
        DocumentFormat | None, typer.Option("-o", "--output", help="A table for lists, else YAML.")
    ] = None,
) -> None:
    """List the stored documents, or print one."""
    resource_type, wanted = _split(names)
    if len(wanted) > 1 or ((version or versions) and not wanted):
        raise BadInput("name one document, such as policy/crash-loops")
    catalog = Catalog(deployment.table)
    title = catalog.resolve(wanted[0]) if wanted else None
    if title is None:
        _print_entries([entry for entry in catalog.entries() if entry.title.startswith(resource_type)], output)
    elif versions:
        _print_versions(catalog.versions(title), output)
    else:
        _print_data(catalog.fetch(title, version), output)


def _print_data(data: Json, output: DocumentFormat | None) -> None:
    if output == "json":
        print_json(data)
    else:
        print(write_yaml(data), end="")


def _fields(entry: Entry) -> Json:
    return {"title": entry.title, "kind": entry.kind, "version": entry.version, "state": entry.state}


def _print_entries(entries: Sequence[Entry], output: DocumentFormat | None) -> None:
    if output in ("json", "yaml"):
        _print_data({"documents": [_fields(one) | {"applyset": one.applyset or None} for one in entries]}, output)
    elif any(entry.applyset for entry in entries):
        rows = ((one.title, one.kind, one.version, one.applyset or "-", one.state) for one in entries)
        print_table(["NAME", "KIND", "VERSION", "APPLYSET", "STATE"], rows)
    elif entries:
        print_table(["NAME", "KIND", "VERSION", "STATE"], (list(_fields(entry).values()) for entry in entries))
    else:
        say("Nothing is stored; `podsteward apply -f FILE` stores a document.")


def _print_versions(versions: Sequence[Version], output: DocumentFormat | None) -> None:
    def applied(one: Version) -> Json:
        return {
            "appliedAt": one.applied_at or None,
            "appliedBy": one.author.arn or None,
            "note": one.author.note or None,
        }

    if output in ("json", "yaml"):
        _print_data({"documents": [_fields(one) | {"active": one.active} | applied(one) for one in versions]}, output)
    else:
        rows = (
            [one.title, one.kind, one.version, "active" if one.active else None, *applied(one).values()]
            for one in versions
        )
        print_table(
            ["NAME", "KIND", "VERSION", "STATE", "APPLIED", "BY", "NOTE"],
            ([cell or "-" for cell in row] for row in rows),
        )


@command(
    app,
    "podsteward export policies/",
    "podsteward export payments/ --applyset payments",
    "podsteward export > all.yaml",
)
def export(
    deployment: Deployment,
    folder: Annotated[str | None, typer.Argument(metavar="[FOLDER]", help="A new or empty one.")] = None,
    applyset: options.ApplysetOption = None,
) -> None:
    """Write each stored document to a file that apply takes back unchanged. Without a folder, print them all."""
    catalog = Catalog(deployment.table)
    entries = [entry for entry in catalog.entries() if not entry.is_being_deleted]
    if applyset is not None and applyset not in (known := sorted({one.applyset for one in entries} - {""})):
        raise BadInput(f"--applyset: no stored document is in {applyset}; {suggest(applyset, known)}")
    if applyset is None and (sets := sorted({entry.applyset for entry in entries} - {""})):
        warn(f"the files do not say which applyset each is in; to keep {', '.join(sets)} apart, give --applyset")
    documents = {one.title: catalog.last_applied(one.title) for one in entries if applyset in (None, one.applyset)}
    for title, data in documents.items():
        try:
            load_document(RawDocument(title, data))
        except BadInput as error:
            warn(f"{error}; mend that before you apply it")
    if not documents:
        warn("nothing is stored")
    elif folder is None:
        print("---\n".join(map(write_yaml, documents.values())), end="")
    else:
        _write_files(Path(folder), documents)
        say(f"{count(len(documents), 'document')} written to {folder}")


def _write_files(folder: Path, documents: dict[str, Json]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise BadInput(f"{folder}: is not empty, and its files would mix with these; give a new folder")
        for title, data in documents.items():
            (folder / f"{title.replace('/', '-')}.yaml").write_text(write_yaml(data), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{folder}: cannot be written ({error.strerror}); check the path") from error


@command(app, "podsteward delete policy/crash-loops", "podsteward delete -f arena.yaml")
def delete(
    stacks: Stacks, names: Names = None, files: options.FilesOption = None, recursive: options.RecursiveOption = False
) -> None:
    """Delete stored documents. A scheduler's rooms go with it; its namespace stays."""
    titles, (_, wanted) = [document.title for document in read_documents(files or [], recursive)], _split(names)
    if not titles and not wanted:
        raise BadInput("name a document, such as policy/crash-loops, or give -f FILE")

    def delete_from(deployment: Deployment) -> None:
        catalog = Catalog(deployment.table)
        for line in catalog.delete([*titles, *(catalog.resolve(name) for name in wanted)]):
            say(line)

    stacks.each(delete_from)


def _split(words: list[str] | None) -> tuple[str, list[str]]:
    """Read kubectl's form `policy a b`: return the resource type, and the names `policy/a` and `policy/b`."""
    if words and (resource_type := resource_type_named(words[0])):
        return resource_type, [f"{resource_type}/{name}" for name in words[1:]]
    return "", words or []
