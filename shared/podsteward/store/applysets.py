"""Which applyset each stored document is in. As in kubectl, an applyset is what one `apply --prune` looks after."""

from podsteward.clients.aws.dynamodb import Table
from podsteward.model.errors import TransientError
from podsteward.store import keys
from podsteward.store.records import Records


class ApplysetRepository:
    """This is kept beside the documents, so that moving one makes no new version and restarts no notice."""

    def __init__(self, table: Table) -> None:
        self._records = Records(table, keys.APPLYSETS, str)

    def all(self) -> dict[str, str]:
        """By the document's title. An entry may have outlived its document."""
        return {title: stored.value for title, stored in self._records.all().items() if stored.value}

    def move(self, title: str, seen: str, applyset: str) -> None:
        """From the applyset that it was `seen` in. The empty name stands for none."""

        def edit(present: str | None) -> str:
            if (present or "") not in (seen, applyset):
                raise TransientError(f"someone else has just put {title} into the applyset {present}; apply again")
            return applyset

        self._records.change(title, edit)
