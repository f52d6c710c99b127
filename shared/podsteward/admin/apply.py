"""Making a stack's documents equal to some files: who may store what, what is pruned, and what an older stack takes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from podsteward import __version__
from podsteward.admin.catalog import Catalog
from podsteward.admin.deployment import Deployment
from podsteward.documents.document import Document, ResourceType
from podsteward.documents.scheduler.load import names_namespace
from podsteward.model.authors import Author
from podsteward.model.errors import BadInput
from podsteward.model.meta import Json


@dataclass(frozen=True)
class ApplyRequest:
    """What the files ask for. It is the same for every stack."""

    documents: Sequence[Document[Any]]
    applyset: str = ""
    pruned_types: frozenset[ResourceType] = frozenset()
    force_conflicts: bool = False

    def of_type(self, resource_type: ResourceType) -> list[Document[Any]]:
        return [document for document in self.documents if document.kind.resource_type is resource_type]


class Changes:
    """What applying would do to one stack. Raises BadInput if a document belongs to another team."""

    def __init__(self, catalog: Catalog, wanted: ApplyRequest) -> None:
        self._catalog, self._wanted = catalog, wanted
        titles = {document.title for document in wanted.documents}
        stored = [entry for entry in catalog.entries() if not entry.is_being_deleted]
        lacking = [entry for entry in stored if entry.title not in titles] if wanted.pruned_types else []
        own = [entry for entry in lacking if entry.applyset == wanted.applyset]
        self.pruned = [entry.title for entry in own if entry.resource_type in wanted.pruned_types]
        self.not_pruned = [entry for entry in own if entry.resource_type not in wanted.pruned_types]
        self.unclaimed = [entry.title for entry in lacking if wanted.applyset and not entry.applyset]
        # Each stored document that the files have too, and that is in another applyset or in none.
        self.foreign = {
            one.title: one.applyset for one in stored if one.title in titles and one.applyset != wanted.applyset
        }
        self._new = titles - {entry.title for entry in stored}
        # Without --prune or --applyset, a person mends one document by hand, and it stays where it is.
        self._moves = bool(wanted.applyset or wanted.pruned_types)
        if self._moves and not wanted.force_conflicts and (problems := list(self._conflicts())):
            raise BadInput(*problems)

    def _conflicts(self) -> Iterator[str]:
        for document in self._wanted.documents:
            if other := self.foreign.get(document.title):
                fix = "rename yours, or take it over with --force-conflicts"
                yield document.raw.problem(
                    document.kind.name_key, f"{document.title} is in the applyset {other}; {fix}"
                )

    def check_pauses(self, paused: Collection[str]) -> None:
        """A policy that is renamed is a new one, and would start without its pause."""
        new = sorted(title for title in self._new if title.startswith("policy/"))
        if new and (names := [name for name in paused if f"policy/{name}" in self.pruned]):
            why = f"policy/{names[0]} is paused and would be pruned, while {new[0]} is new and would not be paused"
            raise BadInput(f"{why}; first run `podsteward resume --policy {names[0]}`, or delete that policy")

    def move_of(self, document: Document[Any]) -> str:
        """In words; empty if the document stays in its applyset."""
        if not self._moves or document.title not in self.foreign:
            return ""
        return f"joins the applyset {self._wanted.applyset}" if self._wanted.applyset else "leaves its applyset"

    def preview(self) -> list[str]:
        """Raises BadInput if the stack would refuse a document."""
        self._catalog.check_limits(self._wanted.documents)
        applied = [self._line(one, self._catalog.apply(one, dry_run=True)) for one in self._wanted.documents]
        return [*applied, *(f"{title.replace('/', ' ')}: pruned" for title in self.pruned)]

    def carry_out(self, author: Author) -> Iterator[str]:
        """Pruning comes last, so that a failure deletes nothing. Applying again finishes what a failure left."""
        applysets, own = self._catalog.applysets.all(), self._wanted.applyset
        for document in self._wanted.documents:
            # A new document joins its applyset first, or another team's prune could meet it without one.
            if document.title in self._new and applysets.get(document.title, "") != own:
                self._catalog.applysets.move(document.title, applysets.get(document.title, ""), own)
            elif self.move_of(document):
                self._catalog.applysets.move(document.title, self.foreign[document.title], own)
            yield self._line(document, self._catalog.apply(document, author))
        if self.pruned:
            yield from self._catalog.delete(self.pruned)

    def _line(self, document: Document[Any], applied: str) -> str:
        return "; it ".join(filter(None, [applied, self.move_of(document)]))


def ask_functions(deployment: Deployment, wanted: ApplyRequest) -> Json | None:
    """What the policies would do now. The stack's own code loads each document, and refuses what it does not know."""
    for document in wanted.of_type(ResourceType.SCHEDULER):  # also refused if its namespace is not granted
        data = document.data | ({} if names_namespace(document.raw) else {"namespace": None})
        _ask(deployment, "HealthControllerFunction", {"apply": data, "dryRun": True}, {"event: apply": document})
    policies = {f"preview[{index}]": one for index, one in enumerate(wanted.of_type(ResourceType.POLICY))}
    event = {"preview": [document.data for document in policies.values()]}
    return _ask(deployment, "ReaperFunction", event, policies) if policies else None


def _ask(deployment: Deployment, function: str, event: Json, sent: dict[str, Document[Any]]) -> Json:
    """`sent` has the documents by the names under which the function reports their problems."""
    try:
        return deployment.invoke(function, event)
    except BadInput as error:
        problems = []
        for problem in error.problems:
            place = next((place for place in sent if problem.startswith(f"{place}:")), None)
            problems.append(sent[place].raw.source + problem.removeprefix(place) if place else problem)
        raise BadInput(*problems, *_too_old(deployment)) from error


def _too_old(deployment: Deployment) -> list[str]:
    versions = f"the stack {deployment.name} runs podsteward {deployment.version}, and this command is {__version__}"
    fix = "nothing was stored; if the document needs the newer release, upgrade the stack with `sam deploy`"
    return [f"{versions}: {fix}"] if deployment.is_older_than(__version__) else []


def check_kinds(deployment: Deployment, wanted: ApplyRequest) -> None:
    """Raises BadInput for a kind of document that an older stack does not have."""
    if "NotifierFunction" not in deployment.outputs and (channels := wanted.of_type(ResourceType.CHANNEL)):
        problems = [channel.raw.problem(["kind"], "the stack has no channels") for channel in channels]
        raise BadInput(*problems, *_too_old(deployment))
