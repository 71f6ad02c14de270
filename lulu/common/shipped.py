"""Files of the repository that also ship in the wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parent
EXAMPLES = ROOT / "plugins_examples"
GUIDE = ROOT / "docs" / "plugins.md"
