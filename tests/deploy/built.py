"""Where `sam build` leaves its artifacts."""

from podsteward.stack import files

BUILD = files.ROOT / ".aws-sam" / "build"
LAYER = BUILD / "SharedLayer" / "python"
