"""`podsteward import`."""

import typer

from podsteward.cli import options
from podsteward.cli.output import as_yaml
from podsteward.model.errors import BadInput


def register(app: typer.Typer) -> None:
    epilog = options.examples("kubectl get deployment pod-reaper -o yaml | podsteward import -f - > pod-reaper.yaml")
    app.command("import", epilog=epilog, rich_help_panel="Write documents")(import_)


def import_(files: options.FilesOption = None) -> None:
    """Turn a pod-reaper Deployment into a ReaperPolicy that makes the same decisions."""
    from podsteward.documents.files import read_text, source_name
    from podsteward.documents.parsing import parse_documents
    from podsteward.documents.pod_reaper.importer import import_policies

    if not files:
        raise BadInput("there is nothing to import; give -f FILE, with pod-reaper's Deployment")
    documents = [raw for path in files for raw in parse_documents(read_text(path), source_name(path))]
    print("---\n".join(map(as_yaml, import_policies(documents, ", ".join(map(source_name, files))))), end="")
